package wire

import (
	"encoding/json"
	"syscall"

	"github.com/mpiyarn/mpiyarn/mpi"
)

// MaxChunk is the most output in one message.
const MaxChunk = 128 << 10

// A Kind says what a Message means, and which of its fields matter.
type Kind string

// From the launcher.
const (
	Inspect Kind = "inspect" // Inquiry; answered with Answer
	Listen  Kind = "listen"  // open a port for Probe, until Prepare; answered with Answer
	Probe   Kind = "probe"   // Inquiry; answered with Answer
	Survey  Kind = "survey"  // answered with the ranks that are alive, and those that are busy
	Prepare Kind = "prepare" // Setup
	Start   Kind = "start"   // Ranks
	Mpirun  Kind = "mpirun"  // Words is the command, Text its hostfile; Code is 1 if all hosts have the same folder
	Daemon  Kind = "daemon"  // Text is the command, Ranks are the placeholders to expect
	Release Kind = "release" // let Rank's placeholder exit with Code, or the stand-ins for MpirunRank
	Signal  Kind = "signal"  // Code to the ranks, or only to Ranks
	Credit  Kind = "credit"  // Code more bytes of output may be sent
	Finish  Kind = "finish"  // end all of the step; answered with Finished
	Quit    Kind = "quit"
)

// From an agent.
const (
	Greeting    Kind = "hello"
	Reply       Kind = "answer"
	Output      Kind = "output"  // Data from Rank, on descriptor Code
	Want        Kind = "want"    // Code bytes of output are waiting for credit
	Exited      Kind = "exited"  // Exit of Rank, MpirunRank or DaemonRank
	Fault       Kind = "fault"   // Rank has done what Exit says, and may still be running
	Joined      Kind = "joined"  // a rank has called MPI_Init
	Said        Kind = "said"    // mpirun or a daemon printed Text
	Remote      Kind = "remote"  // mpirun ran its ssh with Words
	Placed      Kind = "placed"  // mpirun has started Rank's placeholder, and added Words to its environment
	Dropped     Kind = "dropped" // Rank's placeholder died before it was released
	Finished    Kind = "finished"
	Terminating Kind = "terminating" // the manager signalled the agent itself
)

// Barrier carries PMI's Keys both ways.
const Barrier Kind = "barrier"

// Stand-ins for a rank's number.
const (
	MpirunRank = -1
	DaemonRank = -2
)

// A Message is one frame.
type Message struct {
	Kind    Kind
	Step    int             `json:",omitempty"`
	Rank    int             `json:",omitempty"`
	Code    int             `json:",omitempty"`
	Text    Text            `json:",omitempty"`
	Words   Texts           `json:",omitempty"`
	Keys    map[string]Text `json:",omitempty"`
	Ranks   []Rank          `json:",omitempty"`
	Hello   *Hello          `json:",omitempty"`
	Inquiry *Inquiry        `json:",omitempty"`
	Answer  *Answer         `json:",omitempty"`
	Setup   *Setup          `json:",omitempty"`
	Exit    *Exit           `json:",omitempty"`
	Data    []byte          `json:"-"`
}

// Hello describes an agent and its host.
type Hello struct {
	UID  int
	User string
	// Machine is the same for agents that share a kernel and a network.
	Machine string
	// Dir and Shm are the agent's own folders, the second in memory.
	Dir, Shm string
	Cores    []int
	// GPUs are those that the manager shows the agent, if it says.
	GPUs []string
	// Plain is set if the host has no fabric and no GPU.
	Plain bool
	// LockedKiB is the limit on locked memory, or -1 for none.
	LockedKiB int64
	Handover  []byte `json:",omitempty"`
}

// An Inquiry asks about a host.
type Inquiry struct {
	Dir      Text
	Commands []Texts
	Env      Texts
	// Writable demands that the folder can be written.
	Writable bool
	Family   mpi.Family
	Mpirun   Text
	Wireup   string

	// For Probe: where the first host listens, and what it will say.
	Addresses []string
	Word      string
	Interface string
}

// An Answer replies to Inspect, Listen, Probe or Survey.
type Answer struct {
	// DirFault says why the folder cannot be used; Readable, that it can at least be read.
	DirFault string `json:",omitempty"`
	Readable bool   `json:",omitempty"`
	// Missing lists the commands whose program is not there.
	Missing []int `json:",omitempty"`
	Finding mpi.Finding
	Error   *mpi.Error `json:",omitempty"`

	Routes []Route `json:",omitempty"`
	Word   string  `json:",omitempty"`
	// Port is free on the host.
	Port int `json:",omitempty"`

	Alive, Busy []int `json:",omitempty"`
}

// A Route is a host's end of a way to the first host's address To.
type Route struct{ To, Interface, Address, Subnet string }

// A Setup is what all of a step's processes under one agent have in common.
type Setup struct {
	Dir      Text
	Commands []Texts
	Env      Texts
	// Own is set if the ranks run as the user, so that HOME and TMPDIR are theirs.
	Own      bool
	Hostfile string
	Finding  mpi.Finding
	// Watch asks for a look at which MPI the ranks load.
	Watch bool
	// Name and Mapping are set for direct wire-up, of Local of the Size ranks.
	Name, Mapping string
	Size, Local   int
	// Window is how much output may be on its way at once.
	Window           int
	Terminal, Prompt bool
	Stdin            bool
}

// A Rank is one process to start.
type Rank struct {
	Rank      int
	Command   int   `json:",omitempty"`
	Env       Texts `json:",omitempty"`
	Cores     []int `json:",omitempty"`
	MemoryMiB int64 `json:",omitempty"`
	// Relay is the folder of its placeholder's FIFOs, if PMI goes through there.
	Relay string `json:",omitempty"`
}

// An Exit is how a process ended, or what it did wrong.
type Exit struct {
	Code   int            `json:",omitempty"`
	Signal syscall.Signal `json:",omitempty"`
	// Started is false if it could not be started, for the reason in Detail.
	Started bool
	// Ours is set if we had told it to end.
	Ours   bool      `json:",omitempty"`
	Fault  FaultKind `json:",omitempty"`
	Detail string    `json:",omitempty"`
	// Joined and Left say that it called MPI_Init and MPI_Finalize, where the agent sees PMI.
	Joined, Left bool `json:",omitempty"`
}

// ExitOf describes a process that has ended.
func ExitOf(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Started: true, Signal: status.Signal()}
	}
	return Exit{Started: true, Code: status.ExitStatus()}
}

// A FaultKind is something that an agent saw a rank do.
type FaultKind string

// The faults, with what Detail holds.
const (
	Aborted    FaultKind = "abort"   // Code is MPI_Abort's
	Overdrawn  FaultKind = "memory"  // what it used and was granted
	WrongMPI   FaultKind = "mpi"     // the MPI that it loaded
	Unserved   FaultKind = "pmi"     // the call
	MissingLib FaultKind = "library" // the library
)

// A Stream is the header of a bulk channel.
type Stream struct {
	Kind string
	Step int
	// Folder is the name of a private folder, which lasts as long as the agent.
	Folder string
}

// The kinds of Stream.
const (
	StdinStream = "stdin"
	StageStream = "stage"
)

// Text is a string that JSON carries byte for byte.
type Text string

// MarshalJSON writes the bytes in base64.
func (t Text) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(t)) }

// UnmarshalJSON is the reverse.
func (t *Text) UnmarshalJSON(data []byte) error {
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*t = Text(raw)
	return err
}

// Texts are strings without NUL bytes that JSON carries byte for byte.
type Texts []string

// MarshalJSON ends each with a NUL, and writes them as one Text.
func (t Texts) MarshalJSON() ([]byte, error) {
	var raw []byte
	for _, s := range t {
		raw = append(append(raw, s...), 0)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON is the reverse.
func (t *Texts) UnmarshalJSON(data []byte) error {
	var all Text
	err := all.UnmarshalJSON(data)
	*t = nil
	for start, i := 0, 0; i < len(all); i++ {
		if all[i] == 0 {
			*t, start = append(*t, string(all[start:i])), i+1
		}
	}
	return err
}
