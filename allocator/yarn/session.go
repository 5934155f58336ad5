package yarn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/dialback"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/pb"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/rpc"
	"google.golang.org/protobuf/proto"
)

const (
	// A waiting job calls often at first, and ever less while nothing happens.
	quickestPoll = 40 * time.Millisecond
	// surveyPeriod is how often a waiting job asks why, and looks at the nodes.
	surveyPeriod = 2 * time.Second
	masterID     = "master"
	masterMiB    = 128
)

type session struct {
	*Backend
	job       allocator.Job
	listener  *dialback.Listener
	app       *pb.ApplicationId
	scheduler *rpc.Service
	life      context.Context
	end       context.CancelFunc

	token      *pb.Token
	handover   chan handover // from a managed master
	registered bool
	responseID int32
	// retry is a request that got no answer, and must be sent again as it was. Unsent collects plans meanwhile.
	retry    *pb.AllocateRequest
	unsent   *pb.AllocateRequest
	failing  time.Time
	stirred  time.Time
	surveyed time.Time
	why      string

	mu         sync.Mutex
	containers map[string]*pb.Container
	nodeTokens map[string]*pb.Token
}

type handover struct {
	token *pb.Token
	err   error
}

func newSession(b *Backend, job allocator.Job, listener *dialback.Listener) *session {
	s := &session{
		Backend: b, job: job, listener: listener, unsent: &pb.AllocateRequest{}, stirred: time.Now(), surveyed: time.Now(),
		containers: map[string]*pb.Container{}, nodeTokens: map[string]*pb.Token{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.scheduler = &rpc.Service{
		Addresses: b.schedulers, Protocol: protocols + "ApplicationMasterProtocolPB",
		Login: func(string) (rpc.Login, error) { return rpc.WithToken(s.token, b.protection), nil },
	}
	return s
}

// submit starts the application. Under Kerberos an unmanaged master is given no
// token (YARN-2892), so a small managed one is started only to hand us its own.
func (s *session) submit(ctx context.Context) error {
	var app pb.GetNewApplicationResponse
	if err := s.call(ctx, "getNewApplication", &pb.Empty{}, &app); err != nil {
		return err
	}
	req := s.job.Request
	launch, err := s.launchContext(masterID)
	if err != nil {
		return err
	}
	submission := &pb.ApplicationSubmissionContext{
		ApplicationId: app.GetApplicationId(), ApplicationName: &req.Name, ApplicationType: new("MPI"), Queue: new(cmp.Or(req.Queue, "default")),
		Priority: &pb.Priority{Priority: new(int32(req.Priority))}, MaxAppAttempts: new(int32(1)),
		UnmanagedAm: new(true), AmContainerSpec: &pb.ContainerLaunchContext{},
	}
	if req.NodeLabel != "" {
		submission.NodeLabelExpression = &req.NodeLabel
	}
	if s.config.Kerberos() {
		extra := req.Shapes[0].Size.MemoryMiB - int64(req.RanksPerContainer)*req.Shapes[0].PerRank.MemoryMiB
		submission.UnmanagedAm, submission.AmContainerSpec = new(false), launch
		submission.Resource = resource(allocator.Resources{MemoryMiB: max(masterMiB, min(extra, 1024)), CPUs: 1})
		s.handover = make(chan handover, 1)
		go s.meetMaster(s.listener.Expect(masterID, "the master's node", nil))
	}
	s.app = app.GetApplicationId()
	s.job.Remember(applicationName(s.app))
	err = s.call(ctx, "submitApplication", &pb.SubmitApplicationRequest{ApplicationSubmissionContext: submission}, &pb.Empty{})
	if _, thrown := errors.AsType[*rpc.Exception](err); thrown {
		return refused(err.Error())
	}
	return err
}

func refused(why string) error {
	return allocator.Errorf(allocator.Refused, "YARN refused the job: %s", why).Hintf("`mpiyarn hosts --queues` shows where you may submit; choose with --queue")
}

func (s *session) meetMaster(dial allocator.Dial) {
	h := handover{token: &pb.Token{}}
	conn, err := dial(s.life)
	var secret []byte
	if err == nil {
		secret, err = s.job.Collect(s.life, conn)
	}
	h.err = cmp.Or(err, proto.Unmarshal(secret, h.token))
	s.handover <- h
	s.job.Wake()
}

// Exchange never waits for a ResourceManager that is away: the ranks go on, and we come back.
func (s *session) Exchange(ctx context.Context, plan allocator.Plan) (allocator.News, error) {
	s.merge(plan)
	var news allocator.News
	err := s.heartbeat(ctx, &news)
	if _, thrown := errors.AsType[*rpc.Exception](err); thrown && s.token != nil {
		err = s.interpret(ctx, err)
	}
	now := time.Now()
	if len(plan.Asks)+len(news.Granted)+len(news.Ended) > 0 || !plan.Waiting {
		s.stirred = now
	}
	news.Next = time.Second
	switch {
	case unreachable(err) && s.failing.IsZero():
		s.failing = now
		news.Notes = append(news.Notes, fmt.Sprintf("the ResourceManager does not answer; trying again for up to %s", s.options.Patience))
		fallthrough
	case unreachable(err) && now.Sub(s.failing) < s.options.Patience:
		news.Diagnosis = "the ResourceManager does not answer"
		return news, nil
	case unreachable(err):
		return news, allocator.Errorf(allocator.ManagerFailed, "the ResourceManager has not answered for %s: %v", s.options.Patience, err).
			Hintf("--manager-timeout sets how long to wait for it")
	case err != nil:
		return news, err
	}
	if s.failing = (time.Time{}); plan.Waiting {
		news.Next = min(max(now.Sub(s.stirred)/20, quickestPoll), time.Second)
		s.survey(ctx, &news)
	}
	if s.token == nil && s.handover == nil {
		news.Next = min(news.Next, now.Sub(s.stirred)/2)
	}
	return news, nil
}

func (s *session) merge(plan allocator.Plan) {
	r := s.unsent
	for _, ask := range plan.Asks {
		row := &pb.ResourceRequest{
			Priority: &pb.Priority{Priority: new(int32(ask.Priority))}, ResourceName: &ask.Place, Capability: resource(ask.Size),
			NumContainers: new(int32(ask.Count)), RelaxLocality: &ask.Relax,
		}
		if label := s.job.Request.NodeLabel; label != "" && ask.Place == allocator.Anywhere {
			row.NodeLabelExpression = &label
		}
		r.Ask = append(slices.DeleteFunc(r.Ask, func(old *pb.ResourceRequest) bool {
			return old.GetResourceName() == ask.Place && int(old.GetPriority().GetPriority()) == ask.Priority
		}), row)
	}
	s.mu.Lock()
	for _, id := range plan.Release {
		if c := s.containers[id]; c != nil {
			r.Release = append(r.Release, c.GetId())
		}
	}
	s.mu.Unlock()
	without := func(hosts, others []string) []string {
		return slices.DeleteFunc(hosts, func(h string) bool { return slices.Contains(others, h) })
	}
	r.BlacklistRequest = &pb.ResourceBlacklistRequest{
		BlacklistAdditions: append(without(r.GetBlacklistRequest().GetBlacklistAdditions(), plan.Allow), plan.Avoid...),
		BlacklistRemovals:  append(without(r.GetBlacklistRequest().GetBlacklistRemovals(), plan.Avoid), plan.Allow...),
	}
	r.Progress = new(float32(plan.Progress))
}

func (s *session) heartbeat(ctx context.Context, news *allocator.News) error {
	if s.token == nil {
		if err := s.awaitToken(ctx); err != nil || s.token == nil {
			return err
		}
	}
	if !s.registered {
		if err := s.register(ctx); err != nil {
			return err
		}
	}
	if s.retry == nil {
		s.retry, s.unsent = s.unsent, &pb.AllocateRequest{}
		s.retry.ResponseId = new(s.responseID)
	}
	var reply pb.AllocateResponse
	err := s.scheduler.Call(ctx, "allocate", s.retry, &reply)
	if rpc.Thrown(err, "ApplicationMasterNotRegisteredException") || reply.GetAMCommand() == pb.CommandResync {
		s.registered, s.retry, news.Resync = false, nil, true
		return s.register(ctx)
	} else if err != nil {
		return err
	} else if reply.GetAMCommand() == pb.CommandShutdown {
		return allocator.Errorf(allocator.ManagerFailed, "the ResourceManager ordered the job to shut down")
	}
	s.retry, s.responseID = nil, reply.GetResponseId()
	s.digest(&reply, news)
	return nil
}

func (s *session) report(ctx context.Context) (*pb.ApplicationReport, error) {
	var reply pb.GetApplicationReportResponse
	err := s.client.Call(ctx, "getApplicationReport", &pb.GetApplicationReportRequest{ApplicationId: s.app}, &reply)
	report := reply.GetApplicationReport()
	switch why := tidy(report.GetDiagnostics()); {
	case rpc.Thrown(err, "ApplicationNotFoundException"):
		return nil, allocator.Errorf(allocator.ManagerFailed, "the ResourceManager restarted and has forgotten %s", applicationName(s.app))
	case err != nil || report.GetYarnApplicationState() < pb.AppFinished:
		return report, err
	case report.GetYarnApplicationState() == pb.AppKilled:
		return nil, allocator.Errorf(allocator.Cancelled, "YARN killed %s: %s", applicationName(s.app), why)
	case s.token == nil && !strings.Contains(why, "AM Container"):
		return nil, refused(why)
	default:
		return nil, allocator.Errorf(allocator.ManagerFailed, "YARN ended %s: %s", applicationName(s.app), why).
			Hintf("the nodes must be able to connect to %s; if a firewall is in the way, set --address and --ports", s.listener.Address())
	}
}

func (s *session) awaitToken(ctx context.Context) error {
	select {
	case h := <-s.handover:
		s.token = h.token
		return h.err
	default:
	}
	report, err := s.report(ctx)
	if s.handover == nil {
		s.token = report.GetAmRmToken()
	}
	return err
}

func (s *session) register(ctx context.Context) error {
	host, _ := os.Hostname()
	var reply pb.RegisterApplicationMasterResponse
	err := s.scheduler.Call(ctx, "registerApplicationMaster", &pb.RegisterApplicationMasterRequest{Host: &host, RpcPort: new(int32(-1)), TrackingUrl: new("")}, &reply)
	if err != nil && !strings.Contains(err.Error(), "already registered") { // as it is if our first call's reply was lost
		return err
	}
	s.registered, s.responseID = true, 0
	s.keepNodeTokens(reply.GetNmTokensFromPreviousAttempts())
	return nil
}

// interpret finds out what an exception from the scheduler means for the application.
func (s *session) interpret(ctx context.Context, thrown error) error {
	if rpc.Thrown(thrown, "InvalidResourceRequestException", "InvalidLabelResourceRequestException") {
		return refused(thrown.Error())
	}
	// A login that is refused now, for a ticket that has expired, says nothing of the application.
	_, err := s.report(ctx)
	if known, ok := errors.AsType[*allocator.Error](err); ok && known.Cause != allocator.Refused {
		return err
	}
	return &rpc.Unreachable{Tried: []string{thrown.Error()}} // it is being ended, or recovered
}

func (s *session) keepNodeTokens(tokens []*pb.NMToken) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tokens {
		s.nodeTokens[nodeAddress(t.GetNodeId())] = t.GetToken()
	}
}

func (s *session) digest(reply *pb.AllocateResponse, news *allocator.News) {
	if token := reply.GetAmRmToken(); token != nil {
		s.token = token
		s.scheduler.Close() // the ResourceManager sends the new token until it sees it used
	}
	s.keepNodeTokens(reply.GetNmTokens())
	s.mu.Lock()
	defer s.mu.Unlock()
	racks := map[string]string{}
	for _, h := range s.hosts {
		racks[h.Name] = h.Rack
	}
	for _, c := range reply.GetAllocatedContainers() {
		id, host := containerName(c.GetId()), c.GetNodeId().GetHost()
		s.containers[id] = c
		news.Granted = append(news.Granted, allocator.Container{
			ID: id, Agent: id, Host: host, Rack: racks[host], Priority: int(c.GetPriority().GetPriority()), Size: resources(c.GetResource()),
		})
	}
	for _, status := range reply.GetCompletedContainerStatuses() {
		news.Ended = append(news.Ended, ending(status, s.listener.Address()))
		delete(s.containers, containerName(status.GetContainerId()))
	}
	for _, node := range reply.GetUpdatedNodes() {
		state := node.GetNodeState()
		for id, c := range s.containers {
			// By port too: a NodeManager that has restarted is another node on the same host.
			if state > pb.NodeRunning && state != pb.NodeDecommissioning && proto.Equal(c.GetNodeId(), node.GetNodeId()) {
				news.Ended = append(news.Ended, allocator.Ending{ID: id, Cause: allocator.HostLost, Why: "YARN reports it as " + pb.NodeStates[state]})
			}
		}
		s.surveyed = time.Time{}
	}
	for _, c := range slices.Concat(reply.GetPreempt().GetStrictContract().GetContainer(), reply.GetPreempt().GetContract().GetContainer()) {
		news.Preempting = append(news.Preempting, containerName(c.GetId()))
	}
	if reply.GetLimit() != nil {
		news.Headroom = new(resources(reply.GetLimit()))
		news.Headroom.CPUs = max(news.Headroom.CPUs, 0)
	}
}

func (s *session) survey(ctx context.Context, news *allocator.News) {
	if time.Since(s.surveyed) >= surveyPeriod {
		s.surveyed = time.Now()
		if report, err := s.report(ctx); err == nil {
			s.why, _, _ = strings.Cut(tidy(report.GetDiagnostics()), " Details :")
		}
		// The scheduler explains itself only to a managed master.
		if s.why == "" && len(s.containers) == 0 && news.Headroom != nil && *news.Headroom == (allocator.Resources{}) {
			s.why = "the ResourceManager gives the job no headroom: its queue is full, or that queue's AM resource limit (maximum-am-resource-percent) is used up"
		}
		if hosts, err := s.nodes(ctx); err == nil {
			s.hosts, news.Hosts = hosts, hosts
		}
	}
	news.Diagnosis = s.why
}

// Close ends the application, which frees its containers.
func (s *session) Close(ctx context.Context, outcome allocator.Outcome) error {
	defer s.client.Close()
	defer s.scheduler.Close()
	defer s.listener.Close()
	s.end()
	request := &pb.FinishApplicationMasterRequest{Diagnostics: &outcome.Reason, FinalApplicationStatus: new(pb.FinalFailed)}
	if outcome.Succeeded {
		request.FinalApplicationStatus = new(pb.FinalSucceeded)
	} else if outcome.Cancelled {
		request.FinalApplicationStatus = new(pb.FinalKilled)
	}
	for pause := 2 * time.Millisecond; s.registered; pause = min(2*pause, time.Second) {
		var reply pb.FinishApplicationMasterResponse
		err := s.scheduler.Call(ctx, "finishApplicationMaster", request, &reply)
		if rpc.Thrown(err, "ApplicationMasterNotRegisteredException") {
			err = s.register(ctx)
		}
		switch {
		case reply.GetIsUnregistered():
			return nil
		case err != nil && !unreachable(err):
			s.registered = false
		case !sleep(ctx, pause):
			return cmp.Or(err, ctx.Err())
		}
	}
	if s.app == nil {
		return nil
	}
	return s.kill(ctx, s.app, outcome.Reason)
}
