package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

const probeLimit = 4 * time.Second

// routes returns this host's IPv4 addresses, the fastest network first and loopback last.
func routes() (found []wire.Route) {
	speeds := map[string]int{}
	nics, _ := net.Interfaces()
	for _, nic := range nics {
		text, _ := os.ReadFile("/sys/class/net/" + nic.Name + "/speed")
		speeds[nic.Name], _ = strconv.Atoi(strings.TrimSpace(string(text)))
		if nic.Flags&net.FlagLoopback != 0 {
			speeds[nic.Name] = -2
		}
		addresses, _ := nic.Addrs()
		for _, address := range addresses {
			if ip, subnet, err := net.ParseCIDR(address.String()); err == nil && ip.To4() != nil && nic.Flags&net.FlagUp != 0 {
				found = append(found, wire.Route{Interface: nic.Name, Address: ip.String(), Subnet: subnet.String()})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b wire.Route) int { return cmp.Compare(speeds[b.Interface], speeds[a.Interface]) })
	return found
}

func noSuchInterface(name string) *wire.Answer {
	var names []string
	for _, r := range routes() {
		names = append(names, r.Interface)
	}
	return &wire.Answer{Error: &mpi.Error{Reason: fmt.Sprintf("no interface %q has an IPv4 address", name), Fix: "give --interface one of " + strings.Join(slices.Compact(names), ", ")}}
}

// listen opens a port that says a random word and nothing else. By that word
// other hosts know that an address leads here, and not to a twin such as docker0.
func (s *step) listen(nic string) *wire.Answer {
	answer := &wire.Answer{Word: rand.Text(), Routes: routes()}
	if nic != "" {
		if answer.Routes = slices.DeleteFunc(answer.Routes, func(r wire.Route) bool { return r.Interface != nic }); len(answer.Routes) == 0 {
			return noSuchInterface(nic)
		}
	}
	listener, err := net.Listen("tcp4", ":0")
	if err != nil {
		return &wire.Answer{Error: &mpi.Error{Reason: err.Error()}}
	}
	s.closeAtEnd(listener)
	s.lock.Lock()
	s.beacon = listener
	s.lock.Unlock()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, answer.Word)
			conn.Close()
		}
	}()
	for i, r := range answer.Routes {
		answer.Routes[i].To = net.JoinHostPort(r.Address, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	if spare, err := net.Listen("tcp4", ":0"); err == nil {
		answer.Port = spare.Addr().(*net.TCPAddr).Port
		spare.Close()
	}
	return answer
}

// probe returns the routes by which this host reaches the listener. Once one
// works, the others get only a moment more.
func probe(q *wire.Inquiry) *wire.Answer {
	ctx, cancel := context.WithTimeout(context.Background(), probeLimit)
	defer cancel()
	own, results := routes(), make(chan wire.Route, len(q.Addresses))
	if q.Interface != "" && !slices.ContainsFunc(own, func(r wire.Route) bool { return r.Interface == q.Interface }) {
		return noSuchInterface(q.Interface)
	}
	for _, address := range q.Addresses {
		go func() { results <- reach(ctx, address, q.Word, own) }()
	}
	answer := &wire.Answer{}
	for range q.Addresses {
		if route := <-results; route.To != "" {
			answer.Routes = append(answer.Routes, route)
			defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
		}
	}
	return answer
}

func reach(ctx context.Context, address, word string, own []wire.Route) (route wire.Route) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp4", address)
	if err != nil {
		return route
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	heard, _ := io.ReadAll(io.LimitReader(conn, int64(len(word))))
	for _, r := range own {
		if string(heard) == word && r.Address == conn.LocalAddr().(*net.TCPAddr).IP.String() {
			r.To = address
			return r
		}
	}
	return route
}
