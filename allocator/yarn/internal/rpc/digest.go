package rpc

import (
	"bytes"
	"crypto/cipher"
	"crypto/des"
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/pb"
)

// WithToken returns a login by one of Hadoop's tokens, which is DIGEST-MD5 (RFC 2831).
func WithToken(token *pb.Token, allowed Protection) Login {
	return Login{Method: "TOKEN", Mechanism: func(service, host string) (Mechanism, error) {
		return &digest{
			user: base64.StdEncoding.EncodeToString(token.GetIdentifier()), password: base64.StdEncoding.EncodeToString(token.GetPassword()),
			uri: service + "/" + host, cnonce: rand.Text(), allowed: allowed,
		}, nil
	}}
}

type digest struct {
	user, password, uri, cnonce string
	allowed, level              Protection
	nonce, qop                  string
	secret                      []byte
}

var (
	directive = regexp.MustCompile(`([\w-]+)=(?:"([^"]*)"|([^,]*))`)
	qops      = map[Protection]string{Authentication: "auth", Integrity: "auth-int", Privacy: "auth-conf"}
)

func parseDirectives(text []byte) map[string]string {
	found := map[string]string{}
	for _, m := range directive.FindAllSubmatch(text, -1) {
		found[string(m[1])] = string(m[2]) + string(m[3])
	}
	return found
}

func hash(parts ...string) []byte {
	sum := md5.Sum([]byte(strings.Join(parts, "")))
	return sum[:]
}

func (d *digest) Respond(challenge []byte) (response []byte, err error) {
	given := parseDirectives(challenge)
	offered := Protection(0)
	for level, qop := range qops {
		if slices.Contains(strings.Split(given["qop"], ","), qop) || given["qop"] == "" && level == Authentication {
			offered |= level
		}
	}
	if d.level, err = d.allowed.Choose(offered); err != nil {
		return nil, err
	}
	d.nonce, d.qop = given["nonce"], qops[d.level]
	d.secret = hash(string(hash(d.user, ":", given["realm"], ":", d.password)), ":", d.nonce, ":", d.cnonce)
	response = fmt.Appendf(nil, `charset=utf-8,username="%s",realm="%s",nonce="%s",nc=00000001,cnonce="%s",digest-uri="%s",maxbuf=16777215,response=%s,qop=%s`,
		d.user, given["realm"], d.nonce, d.cnonce, d.uri, d.proof("AUTHENTICATE"), d.qop)
	if d.level == Privacy {
		response = append(response, `,cipher="3des"`...)
	}
	return response, nil
}

func (d *digest) proof(method string) string {
	request := method + ":" + d.uri
	if d.level != Authentication {
		request += ":" + strings.Repeat("0", 32)
	}
	return fmt.Sprintf("%x", hash(fmt.Sprintf("%x:%s:00000001:%s:%s:%x", d.secret, d.nonce, d.cnonce, d.qop, hash(request))))
}

func (d *digest) Finish(token []byte) (Layer, error) {
	if d.secret == nil || !hmac.Equal([]byte(parseDirectives(token)["rspauth"]), []byte(d.proof(""))) {
		return nil, errors.New("the server does not know the token's password")
	}
	if d.level == Authentication {
		return nil, nil
	}
	return &digestLayer{d.direction("client-to-server", cipher.NewCBCEncrypter), d.direction("server-to-client", cipher.NewCBCDecrypter)}, nil
}

type digestLayer struct{ out, in direction }

type direction struct {
	signing  []byte
	sealing  cipher.BlockMode // nil without privacy
	sequence uint32
}

func (d *digest) direction(way string, mode func(cipher.Block, []byte) cipher.BlockMode) direction {
	dir := direction{signing: hash(string(d.secret), "Digest session key to ", way, " signing key magic constant")}
	if d.level == Privacy {
		key := hash(string(d.secret), "Digest H(A1) to ", way, " sealing key magic constant")
		first, second := spread(key[:7]), spread(key[7:14])
		block, _ := des.NewTripleDESCipher(slices.Concat(first, second, first))
		dir.sealing = mode(block, key[8:])
	}
	return dir
}

// spread makes a DES key from 56 bits, seven to a byte. The parity bits are never read.
func spread(seven []byte) (key []byte) {
	bits := binary.BigEndian.Uint64(append([]byte{0}, seven...))
	for shift := 49; shift >= 0; shift -= 7 {
		key = append(key, byte(bits>>shift)<<1)
	}
	return key
}

const macLen, trailerLen = 10, 6

// next returns the next message's MAC and trailer.
func (d *direction) next(message []byte) (mac, trailer []byte) {
	trailer = binary.BigEndian.AppendUint32([]byte{0, 1}, d.sequence)
	d.sequence++
	h := hmac.New(md5.New, d.signing)
	h.Write(trailer[2:])
	h.Write(message)
	return h.Sum(nil)[:macLen], trailer
}

// Wrap encodes, with padding and encryption of all but the trailer only for privacy:
//
//	message | padding | MAC (10) | 0x0001 | sequence (4)
func (l *digestLayer) Wrap(message []byte) ([]byte, error) {
	mac, trailer := l.out.next(message)
	if l.out.sealing == nil {
		return slices.Concat(message, mac, trailer), nil
	}
	pad := des.BlockSize - (len(message)+macLen)%des.BlockSize
	body := slices.Concat(message, bytes.Repeat([]byte{byte(pad)}, pad), mac)
	l.out.sealing.CryptBlocks(body, body)
	return append(body, trailer...), nil
}

var errForged = errors.New("a reply failed its integrity check")

func (l *digestLayer) Unwrap(token []byte) ([]byte, error) {
	end := len(token) - trailerLen
	if end <= macLen || l.in.sealing != nil && end%des.BlockSize != 0 {
		return nil, errForged
	}
	length := end - macLen
	if l.in.sealing != nil {
		l.in.sealing.CryptBlocks(token[:end], token[:end])
		length = max(length-int(token[length-1]), 0)
	}
	if mac, _ := l.in.next(token[:length]); !hmac.Equal(mac, token[end-macLen:end]) {
		return nil, errForged
	}
	return token[:length], nil
}
