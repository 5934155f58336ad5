package kerberos

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/crypto/etype"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/rpc"
)

// Login returns a login by SASL's GSSAPI mechanism (RFC 4752). If principal is
// set, as service/_HOST@REALM, a server that claims to be another service is refused.
func (id Identity) Login(principal string, allowed rpc.Protection) rpc.Login {
	return rpc.Login{Method: "KERBEROS", Mechanism: func(service, host string) (rpc.Mechanism, error) {
		if want, _, _ := strings.Cut(principal, "/"); principal != "" && want != service {
			return nil, refusef("the server says that it is %s/%s, and the settings say %s", service, host, principal).Hintf("use the cluster's own yarn-site.xml")
		}
		c, err := id.Client()
		if err != nil {
			return nil, err
		}
		defer c.Destroy()
		Locate(c, host, principal)
		ticket, key, err := c.GetServiceTicket(service + "/" + host)
		if err != nil {
			return nil, refusef("get a Kerberos ticket for %s/%s: %v", service, host, err).Hintf("try `kvno %s/%s`; if that fails too, run kinit", service, host)
		}
		// The server proves itself by its first wrapped token, so no reply to this one is asked for.
		token, err := spnego.NewKRB5TokenAPREQ(c, ticket, key, []int{gssapi.ContextFlagInteg, gssapi.ContextFlagConf}, nil)
		if err != nil {
			return nil, err
		}
		s := &session{key: key.KeyValue, allowed: allowed}
		var errMarshal error
		s.opening, errMarshal = token.Marshal()
		s.cipher, err = crypto.GetEtype(key.KeyType)
		err = errors.Join(err, errMarshal, token.APReq.DecryptAuthenticator(key))
		s.sent = uint64(token.APReq.Authenticator.SeqNumber)
		return s, err
	}}
}

type session struct {
	opening        []byte
	cipher         etype.EType
	key            []byte
	allowed, level rpc.Protection
	sent, received uint64
}

func (s *session) Respond(challenge []byte) ([]byte, error) {
	if opening := s.opening; opening != nil {
		s.opening = nil
		return opening, nil
	}
	offer, err := s.Unwrap(challenge)
	if err != nil || len(offer) != 4 {
		return nil, errForged
	}
	level, err := s.allowed.Choose(rpc.Protection(offer[0]))
	if err != nil {
		return nil, err
	}
	defer func() { s.level = level }()
	return s.Wrap([]byte{byte(level), 0xff, 0xff, 0xff})
}

func (s *session) Finish([]byte) (rpc.Layer, error) {
	switch s.level {
	case 0:
		return nil, errForged
	case rpc.Authentication:
		return nil, nil
	}
	return s, nil
}

// A wrap token (RFC 4121) is a header, and then the message with a checksum or encrypted:
//
//	05 04 | flags | ff | extra count (2) | rotation (2) | sequence (8)
const (
	headerLen  = 16
	fromServer = 1
	sealed     = 2
)

var errForged = errors.New("a reply failed Kerberos's integrity check")

func (s *session) Wrap(message []byte) ([]byte, error) {
	header := binary.BigEndian.AppendUint64([]byte{5, 4, 0, 0xff, 0, 0, 0, 0}, s.sent)
	s.sent++
	if s.level == rpc.Privacy {
		header[2] = sealed
		_, body, err := s.cipher.EncryptMessage(s.key, slices.Concat(message, header), keyusage.GSSAPI_INITIATOR_SEAL)
		return append(header, body...), err
	}
	sum, err := s.cipher.GetChecksumHash(s.key, slices.Concat(message, header), keyusage.GSSAPI_INITIATOR_SEAL)
	binary.BigEndian.PutUint16(header[4:], uint16(len(sum)))
	return slices.Concat(header, message, sum), err
}

func (s *session) Unwrap(token []byte) (message []byte, err error) {
	if len(token) <= headerLen || token[0] != 5 || token[1] != 4 || token[2]&fromServer == 0 || s.level == rpc.Privacy && token[2]&sealed == 0 {
		return nil, errForged
	}
	header, body := slices.Clone(token[:headerLen]), token[headerLen:]
	extra, rotation := int(binary.BigEndian.Uint16(header[4:])), int(binary.BigEndian.Uint16(header[6:]))%len(body)
	body = slices.Concat(body[rotation:], body[:rotation])
	sequence := binary.BigEndian.Uint64(header[8:])
	if s.level != 0 && sequence != s.received+1 {
		return nil, errForged
	}
	s.received = sequence
	clear(header[6:8])
	if header[2]&sealed != 0 {
		err = guard(func() (err error) {
			body, err = s.cipher.DecryptMessage(s.key, body, keyusage.GSSAPI_ACCEPTOR_SEAL)
			return err
		})
		if err != nil || len(body) < extra+headerLen || !bytes.HasSuffix(body, header) {
			return nil, errForged
		}
		return body[:len(body)-extra-headerLen], nil
	}
	clear(header[4:6])
	end := len(body) - extra
	if end < 0 || !s.cipher.VerifyChecksum(s.key, slices.Concat(body[:end], header), body[end:], keyusage.GSSAPI_ACCEPTOR_SEAL) {
		return nil, errForged
	}
	return body[:end], nil
}
