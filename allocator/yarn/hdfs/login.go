package hdfs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/kerberos"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/site"
)

func (s *Store) nameNodes(authority string) ([]string, error) {
	config := s.config
	if fallback := config.Get("fs.defaultFS", config.Get("fs.default.name", "")); authority == "" {
		rest, ok := strings.CutPrefix(fallback, "hdfs://")
		if authority, _, _ = strings.Cut(rest, "/"); !ok {
			return nil, allocator.Errorf(allocator.Refused, "fs.defaultFS in %s is not HDFS", config.Dir).Hintf("name the NameNode, as in hdfs://HOST/PATH")
		}
	}
	scheme, port := "http", 9870
	if strings.HasPrefix(strings.ToUpper(config.Get("dfs.http.policy", "")), "HTTPS") {
		scheme, port = "https", 9871
	}
	key := "dfs.namenode." + scheme + "-address"
	host, _, _ := strings.Cut(authority, ":")
	var nodes []string
	for _, id := range config.List("dfs.ha.namenodes."+host, "") {
		suffix := "." + host + "." + id
		rpcHost, _, _ := strings.Cut(config.Get("dfs.namenode.rpc-address"+suffix, ""), ":")
		nodes = append(nodes, scheme+"://"+config.Address(key+suffix, rpcHost, port))
	}
	if len(nodes) == 0 && config.Get(key+"."+host, "") != "" {
		nodes = []string{scheme + "://" + config.Address(key+"."+host, host, port)}
	} else if len(nodes) == 0 { // the URL names the host; the settings can only add the port
		address := config.Address(key, host, port)
		nodes = []string{scheme + "://" + host + address[strings.LastIndex(address, ":"):]}
	}
	return nodes, config.Err()
}

func (s *Store) connect(ctx context.Context, authority string) (*client, error) {
	nodes, err := s.nameNodes(authority)
	if err != nil {
		return nil, err
	}
	trusted, _ := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	if !strings.HasPrefix(nodes[0], "https") {
		trusted = nil
	}
	c := newClient(ticket{NameNodes: nodes, User: site.User(), Authority: trusted})
	if !s.config.Kerberos() {
		return c, nil
	}
	c.negotiate = func(req *http.Request) error {
		user, err := s.identity.Client()
		if err != nil {
			return err
		}
		defer user.Destroy()
		kerberos.Locate(user, req.URL.Hostname(), s.config.Get("dfs.web.authentication.kerberos.principal", ""))
		return spnego.SetSPNEGOHeader(user, req, "HTTP/"+req.URL.Hostname())
	}
	// With no renewer named, the NameNode takes the name that its own rules give us.
	var reply struct{ Token struct{ URLString string } }
	if err := c.askJSON(ctx, &reply, http.MethodGet, "/", "GETDELEGATIONTOKEN"); err != nil {
		return nil, fmt.Errorf("get a token for HDFS: %w", err)
	}
	c.Token = reply.Token.URLString
	go s.renew(c)
	return c, nil
}

// renew keeps the token alive. If the user's ticket has expired it goes on trying, since they may run kinit again.
func (s *Store) renew(c *client) {
	for wait := time.Minute; ; {
		var reply struct{ Long int64 }
		if c.askJSON(s.life, &reply, http.MethodPut, "/", "RENEWDELEGATIONTOKEN", "token", c.Token) == nil {
			wait = max(time.Until(time.UnixMilli(reply.Long))/3, time.Second)
		} else {
			wait = min(2*wait, 5*time.Minute)
		}
		select {
		case <-s.life.Done():
			return
		case <-time.After(min(wait, time.Hour)):
		}
	}
}

// Ticket returns what WithTicket takes.
func (s *Store) Ticket(ctx context.Context, url string) ([]byte, error) {
	c, _, err := s.locate(ctx, url)
	if err != nil {
		return nil, err
	}
	return json.Marshal(c.ticket)
}

// Close cancels the tokens.
func (s *Store) Close() (err error) {
	s.end()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		if c.Token != "" {
			err = errors.Join(err, c.askJSON(ctx, nil, http.MethodPut, "/", "CANCELDELEGATIONTOKEN", "token", c.Token))
		}
	}
	return err
}
