package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

func serveAgents(socket string) {
	input := bufio.NewReader(os.Stdin)
	keys, listener := strings.TrimSpace(must(input.ReadString('\n'))), must(net.Listen("unix", socket))
	fmt.Println()
	go func() {
		for {
			go agent(must(listener.Accept()), keys)
		}
	}()
	_, _ = io.Copy(io.Discard, input)
}

func agent(conn net.Conn, keys string) {
	link, err := wire.Accept(conn, keys, nil)
	if err != nil {
		return
	}
	defer link.Close()
	link.Send(wire.Message{Kind: wire.Greeting, Hello: &wire.Hello{UID: os.Getuid(), Cores: []int{0}}})
	var setup *wire.Setup
	var rank, credit int
	for floods, asked := false, false; ; {
		m, err := link.Receive()
		reply := func(r wire.Message) { r.Step, r.Rank = m.Step, rank; link.Send(r) }
		switch {
		case err != nil || m.Kind == wire.Quit:
			return
		case m.Kind == wire.Inspect:
			reply(wire.Message{Kind: wire.Reply, Answer: &wire.Answer{Finding: mpi.Finding{Family: mpi.None}}})
		case m.Kind == wire.Prepare:
			setup, credit = m.Setup, m.Setup.Window
			link.Widen(credit)
		case m.Kind == wire.Start:
			rank, floods = m.Ranks[0].Rank, setup.Commands[0][0] == "flood"
		case m.Kind == wire.Credit:
			credit += m.Code
		case m.Kind == wire.Signal:
			floods = false
			reply(wire.Message{Kind: wire.Exited, Exit: &wire.Exit{Started: true, Ours: true}})
		case m.Kind == wire.Finish:
			reply(wire.Message{Kind: wire.Finished})
		}
		for ; floods && credit >= wire.MaxChunk; credit, asked = credit-wire.MaxChunk, false {
			reply(wire.Message{Kind: wire.Output, Code: 1, Data: wire.Chunk()[:wire.MaxChunk]})
		}
		if floods && !asked {
			asked = true
			reply(wire.Message{Kind: wire.Want, Code: wire.MaxChunk})
		}
	}
}
