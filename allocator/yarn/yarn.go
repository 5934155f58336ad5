// Package yarn runs jobs on Hadoop YARN, by its own RPC and with no JVM. The
// launcher is the application's master, and each container runs one agent.
package yarn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/dialback"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/kerberos"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/pb"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/rpc"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/site"
	"google.golang.org/protobuf/proto"
)

const (
	protocols   = "org.apache.hadoop.yarn.api."
	gpuResource = "yarn.io/gpu"
	// labelled begins the state of a node that is up, and has another label than the job.
	labelled = "labelled "
	// mappedMiB is the virtual memory of an agent, mpirun and a daemon, with a margin.
	mappedMiB = 2048
)

// Options configure the backend.
type Options struct {
	// ConfDir holds the cluster's *-site.xml files. See ConfDir.
	ConfDir           string
	Keytab, Principal string
	// Address and Ports say where nodes reach this host. Both may be zero.
	Address string
	Ports   [2]int
	// Patience is how long a ResourceManager may be unreachable under a running job.
	Patience time.Duration
}

// ConfDir returns the folder of the cluster that is configured here, or "".
func ConfDir() string { return site.Find() }

// A backend is one cluster. It serves one job.
type backend struct {
	options    Options
	config     *site.Config
	protection rpc.Protection
	client     *rpc.Service
	schedulers []string
	// label selects the nodes that the request means.
	label string
	hosts []allocator.Host
}

// New reads the cluster's settings.
func New(options Options) (allocator.Backend, error) {
	config, err := site.Load(options.ConfDir, "yarn-site.xml", "capacity-scheduler.xml")
	if err != nil {
		return nil, err
	}
	b := &backend{options: options, config: config, schedulers: config.ResourceManagers("scheduler.", 8030)}
	if b.protection, err = rpc.ParseProtection(config.List("hadoop.rpc.protection", "authentication")); err != nil {
		return nil, err
	}
	login := rpc.Login{User: site.User()}
	if config.Kerberos() {
		login = kerberos.Identity{Keytab: options.Keytab, Principal: options.Principal}.Login(config.Get("yarn.resourcemanager.principal", ""), b.protection)
	}
	b.client = &rpc.Service{
		Addresses: config.ResourceManagers("", 8032), Protocol: protocols + "ApplicationClientProtocolPB",
		Login: func(string) (rpc.Login, error) { return login, nil },
	}
	return b, config.Err()
}

// call waits out a failover, and words the errors that a user can mend.
func (b *backend) call(ctx context.Context, method string, request, reply proto.Message) error {
	err := b.client.Call(ctx, method, request, reply)
	for tries := 10 * (len(b.client.Addresses) - 1); tries > 0 && unreachable(err) && sleep(ctx, time.Second); tries-- {
		err = b.client.Call(ctx, method, request, reply)
	}
	switch {
	case unreachable(err):
		return allocator.Errorf(allocator.ManagerFailed, "the ResourceManager does not answer: %v", err).
			Hintf("its address comes from %s; to run on this machine, give --backend local", b.config.Dir)
	case rpc.Thrown(err, "AccessControlException") && strings.Contains(err.Error(), "SIMPLE"):
		return allocator.Errorf(allocator.Refused, "the cluster demands Kerberos, and the settings in %s do not say so", b.config.Dir).Hintf("use the cluster's own core-site.xml")
	case rpc.Thrown(err, "SaslException", "AuthorizationException"):
		return allocator.Errorf(allocator.Refused, "the ResourceManager refused the login: %v", err).Hintf("check your ticket with klist, and this host's clock")
	}
	return err
}

func unreachable(err error) bool {
	_, is := errors.AsType[*rpc.Unreachable](err)
	return is
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Terms asks the ResourceManager for its limits and its nodes.
func (b *backend) Terms(ctx context.Context, req allocator.Request) (terms allocator.Terms, err error) {
	var app pb.GetNewApplicationResponse
	if err := b.call(ctx, "getNewApplication", &pb.Empty{}, &app); err != nil {
		return terms, err
	}
	var queue pb.GetQueueInfoResponse // a queue that is unknown now may be made at submission
	_ = b.client.Call(ctx, "getQueueInfo", &pb.GetQueueInfoRequest{QueueName: new(cmp.Or(req.Queue, "default"))}, &queue)
	b.label = cmp.Or(req.NodeLabel, strings.TrimPrefix(queue.GetQueueInfo().GetDefaultNodeLabelExpression(), "<DEFAULT_PARTITION>"))
	if b.hosts, err = b.nodes(ctx); err != nil {
		return terms, err
	}
	c := b.config
	least := allocator.Resources{MemoryMiB: int64(c.Number("yarn.scheduler.minimum-allocation-mb", 1024)), CPUs: int(c.Number("yarn.scheduler.minimum-allocation-vcores", 1))}
	terms = allocator.Terms{
		Hosts: b.hosts, DefaultMemoryMiB: 1024, Min: least, Increment: least, Max: resources(app.GetMaximumCapability()), Polices: true,
		IgnoresCPUs: !strings.Contains(c.Get("yarn.scheduler.capacity.resource-calculator", ""), "Dominant"),
	}
	if strings.Contains(c.Get("yarn.resourcemanager.scheduler.class", ""), "Fair") {
		terms.Increment.MemoryMiB, terms.IgnoresCPUs = int64(c.Number("yarn.scheduler.increment-allocation-mb", 1024)), false
	}
	if ratio := c.Number("yarn.nodemanager.vmem-pmem-ratio", 2.1); ratio > 0 && b.checksVirtualMemory(ctx) {
		terms.ExtraMemoryMiB = int64(math.Ceil(mappedMiB / ratio))
		terms.ExtraReason = fmt.Sprintf("YARN limits virtual memory to %g times a container's size here, and our own processes map up to %s", ratio, allocator.MiB(mappedMiB))
	}
	hasGPUs := slices.ContainsFunc(app.GetMaximumCapability().GetResourceValueMap(), func(r *pb.ResourceInformation) bool { return r.GetKey() == gpuResource })
	if !hasGPUs && slices.ContainsFunc(req.Shapes, func(s allocator.Shape) bool { return s.PerRank.GPUs > 0 }) {
		return terms, allocator.Errorf(allocator.Refused, "the cluster has no resource named %s", gpuResource).
			Hintf("leave out --gpus-per-rank; if some nodes have GPUs, they may have a --node-label")
	}
	if req.NodeLabel == "" && needsLabelled(req, terms) {
		terms.Unbounded = true
		terms.Notes = append(terms.Notes, "the job fits only with nodes of another label, and will wait unless its queue may use those; see --node-label")
	}
	return terms, c.Err()
}

// needsLabelled reports whether only labels rule a request out. YARN may still run it: a
// mapping can move it to a queue with another label, and a label need not be exclusive.
func needsLabelled(req allocator.Request, terms allocator.Terms) bool {
	_, _, without := allocator.Fit(req, terms)
	terms.Hosts = slices.Clone(terms.Hosts)
	for i, h := range terms.Hosts {
		terms.Hosts[i].Usable = h.Usable || strings.HasPrefix(h.State, labelled)
	}
	_, _, with := allocator.Fit(req, terms)
	return without != nil && with == nil
}

// checksVirtualMemory follows the NodeManager's ContainersMonitorImpl. Since
// Hadoop 3.2 it leaves memory to cgroups by default, whether or not there are any.
func (b *backend) checksVirtualMemory(ctx context.Context) bool {
	const prefix = "yarn.nodemanager."
	if !b.config.Bool(prefix+"vmem-check-enabled", true) {
		return false
	}
	if !b.config.Bool(prefix+"resource.memory.enforced", true) || b.config.Bool(prefix+"elastic-memory-control.enabled", false) {
		return true
	}
	return rpc.Thrown(b.client.Call(ctx, "getClusterNodeAttributes", &pb.Empty{}, &pb.Empty{}), "RpcNoSuchMethodException") // also new in 3.2
}

func (b *backend) nodes(ctx context.Context) (hosts []allocator.Host, err error) {
	var reply pb.GetClusterNodesResponse
	states := []int32{pb.NodeRunning, pb.NodeUnhealthy, pb.NodeLost, pb.NodeDecommissioning}
	if err := b.client.Call(ctx, "getClusterNodes", &pb.GetClusterNodesRequest{NodeStates: states}, &reply); err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	for _, n := range reply.GetNodeReports() {
		h := allocator.Host{
			Name: n.GetNodeId().GetHost(), Rack: n.GetRackName(), State: pb.NodeStates[n.GetNodeState()], Usable: n.GetNodeState() == pb.NodeRunning,
			Labels: n.GetNodeLabels(), Capacity: resources(n.GetCapability()), Used: resources(n.GetUsed()), Containers: int(n.GetNumContainers()),
		}
		if h.Usable && strings.Join(h.Labels, ",") != b.label {
			h.Usable, h.State = false, labelled+cmp.Or(strings.Join(h.Labels, ","), "with nothing")
		}
		hosts = append(hosts, h)
	}
	slices.SortStableFunc(hosts, func(a, b allocator.Host) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	return hosts, nil
}

// Queues lists the queues that take jobs.
func (b *backend) Queues(ctx context.Context) (queues []allocator.QueueInfo, err error) {
	var root pb.GetQueueInfoResponse
	var acls pb.GetQueueUserAclsInfoResponse
	if err := b.call(ctx, "getQueueInfo", &pb.GetQueueInfoRequest{QueueName: new("root"), IncludeChildQueues: new(true), Recursive: new(true)}, &root); err != nil {
		return nil, err
	}
	if err := b.call(ctx, "getQueueUserAcls", &pb.Empty{}, &acls); err != nil {
		return nil, err
	}
	leaf := func(name string) string { return name[strings.LastIndex(name, ".")+1:] }
	for pending := root.GetQueueInfo().GetChildQueues(); len(pending) > 0; pending = pending[1:] {
		q := pending[0]
		if pending = append(pending, q.GetChildQueues()...); len(q.GetChildQueues()) > 0 {
			continue
		}
		info := allocator.QueueInfo{Name: q.GetQueueName(), State: "stopped", Used: float64(q.GetCurrentCapacity())}
		if math.IsNaN(info.Used) || math.IsInf(info.Used, 0) {
			info.Used = 0
		}
		if q.GetState() == pb.QueueRunning {
			info.State = "up"
			info.MaySubmit = slices.ContainsFunc(acls.GetQueueUserAcls(), func(acl *pb.QueueUserACLInfo) bool {
				return leaf(acl.GetQueueName()) == leaf(info.Name) && slices.Contains(acl.GetUserAcls(), pb.MaySubmit)
			})
		}
		queues = append(queues, info)
	}
	return queues, nil
}

// Open submits the application.
func (b *backend) Open(ctx context.Context, job allocator.Job) (allocator.Session, error) {
	listener, err := dialback.Listen(job, dialback.Options{Address: b.options.Address, Ports: b.options.Ports}, hostOf(b.client.Active()))
	if err != nil {
		return nil, err
	}
	s := newSession(b, job, listener)
	if err := s.submit(ctx); err != nil {
		_ = s.Close(context.WithoutCancel(ctx), allocator.Outcome{Reason: err.Error()})
		return nil, err
	}
	return s, nil
}

// Withdraw kills the application.
func (b *backend) Withdraw(ctx context.Context, handle string) error {
	id := &pb.ApplicationId{Id: new(int32), ClusterTimestamp: new(int64)}
	if _, err := fmt.Sscanf(strings.ReplaceAll(handle, "_", " "), "application %d %d", id.ClusterTimestamp, id.Id); err != nil {
		return fmt.Errorf("%q is not an application's id", handle)
	}
	return b.kill(ctx, id, "its launcher died")
}

func (b *backend) kill(ctx context.Context, id *pb.ApplicationId, why string) error {
	for {
		var reply pb.KillApplicationResponse
		err := b.call(ctx, "forceKillApplication", &pb.KillApplicationRequest{ApplicationId: id, Diagnostics: &why}, &reply)
		if rpc.Thrown(err, "ApplicationNotFoundException") {
			return nil
		}
		if err != nil || reply.GetIsKillCompleted() || !sleep(ctx, 20*time.Millisecond) {
			return cmp.Or(err, ctx.Err())
		}
	}
}
