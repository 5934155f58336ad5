package rpc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/pb"
)

// A Mechanism is the client's side of a SASL login.
type Mechanism interface {
	// Respond answers a challenge. The first may be empty.
	Respond(challenge []byte) ([]byte, error)
	// Finish checks the server's last word, and returns the agreed security layer or nil.
	Finish(token []byte) (Layer, error)
}

// A Layer signs or encrypts all that follows a login.
type Layer interface {
	Wrap([]byte) ([]byte, error)
	Unwrap([]byte) ([]byte, error)
}

// A Protection is a set of the levels of hadoop.rpc.protection, with GSSAPI's bit for each.
type Protection byte

// The levels, weakest first.
const (
	Authentication Protection = 1 << iota
	Integrity
	Privacy
)

var levels = []string{"authentication", "integrity", "privacy"}

// ParseProtection reads hadoop.rpc.protection as a floor: it returns the weakest level named and all above.
func ParseProtection(names []string) (Protection, error) {
	var allowed Protection
	for _, name := range names {
		i := slices.Index(levels, strings.ToLower(name))
		if i < 0 {
			return 0, fmt.Errorf("hadoop.rpc.protection has %q; the levels are %s", name, strings.Join(levels, ", "))
		}
		allowed |= 7 << i & 7
	}
	return allowed, nil
}

// Choose returns the strongest level that both sides allow.
func (p Protection) Choose(offered Protection) (Protection, error) {
	for level := Privacy; level > 0; level >>= 1 {
		if p&offered&level != 0 {
			return level, nil
		}
	}
	return 0, &Exception{"SaslException", "the server offers less protection than hadoop.rpc.protection demands; use the cluster's own core-site.xml"}
}

func (c *Conn) negotiate(login Login) error {
	var mechanism Mechanism
	for out := (&pb.RpcSasl{State: new(pb.SaslNegotiate)}); ; {
		var in pb.RpcSasl
		err := c.write(c.frame(saslCall, out))
		if err == nil {
			err = readReply(c.raw, &in)
		}
		if err != nil {
			return err
		}
		offer := slices.IndexFunc(in.GetAuths(), func(a *pb.SaslAuth) bool { return a.GetMethod() == login.Method })
		switch state := in.GetState(); {
		case state == pb.SaslNegotiate && offer >= 0 && mechanism == nil:
			auth := in.GetAuths()[offer]
			if mechanism, err = login.Mechanism(auth.GetProtocol(), auth.GetServerId()); err != nil {
				return err
			}
			out = &pb.RpcSasl{State: new(pb.SaslInitiate), Auths: []*pb.SaslAuth{auth}}
			out.Token, err = mechanism.Respond(auth.GetChallenge())
			auth.Challenge = nil
		case state == pb.SaslChallenge && mechanism != nil:
			out = &pb.RpcSasl{State: new(pb.SaslResponse)}
			out.Token, err = mechanism.Respond(in.GetToken())
		case state == pb.SaslSuccess && mechanism != nil:
			c.layer, err = mechanism.Finish(in.GetToken())
			return err
		default:
			err = &Exception{"SaslException", "the server does not offer a login by " + login.Method + "; compare hadoop.security.authentication with the cluster's own core-site.xml"}
		}
		if err != nil {
			return err
		}
	}
}
