package wireup

import (
	"crypto/rand"
	"maps"

	"github.com/mpiyarn/mpiyarn/launcher/internal/fleet"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// direct has each agent serve PMI to its own ranks. Only their barriers come through here.
type direct struct {
	none
	members []*fleet.Member
	// keys are those of the agents that have entered the barrier.
	keys    map[string]wire.Text
	entered int
}

func (d *direct) String() string { return d.none.String() + ", wired up directly" }

func (d *direct) Prepare(p *wire.Prepare) {
	p.Name = "mpiyarn_" + rand.Text()
	p.Mapping = d.world.Mapping()
}

func (d *direct) Start() {
	for _, h := range d.world.Hosts {
		d.members = append(d.members, h.Members...)
	}
}

func (d *direct) Hear(message wire.Message) {
	barrier, ok := message.(*wire.Barrier)
	if !ok {
		return
	}
	if d.entered == 0 {
		d.keys = map[string]wire.Text{}
	}
	maps.Copy(d.keys, barrier.Keys)
	d.entered++
	if d.entered == len(d.members) {
		fleet.Broadcast(d.members, &wire.Barrier{Keys: d.keys})
		d.keys = nil
		d.entered = 0
	}
}

func (d *direct) Complete(rank *wire.Rank, host *Host, local int) {
	Set(rank, rank.Rank, "PMI_RANK", "MV2_COMM_WORLD_RANK")
	Set(rank, len(d.world.Plan.Seats), "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
	Set(rank, local, "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK")
	Set(rank, len(host.Ranks), "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")
}
