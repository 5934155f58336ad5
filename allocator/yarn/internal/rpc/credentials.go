package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/mpiyarn/mpiyarn/allocator/yarn/internal/pb"
)

// Hadoop's credentials file, where each string and count is led by a Writable's variable-length integer:
//
//	"HDTS" | 0 | count | (alias, identifier, password, kind, service)... | count | (alias, secret)...
const credentialsMagic = "HDTS\x00"

// EncodeSecret returns credentials that hold one secret.
func EncodeSecret(alias, secret string) []byte {
	data := []byte(credentialsMagic + "\x00\x01")
	for _, text := range []string{alias, secret} {
		if n := uint64(len(text)); n < 128 {
			data = append(data, byte(n))
		} else {
			size := (bits.Len64(n) + 7) / 8
			data = append(append(data, byte(-112-size)), binary.BigEndian.AppendUint64(nil, n)[8-size:]...)
		}
		data = append(data, text...)
	}
	return data
}

// DecodeCredentials returns the tokens by their kind, and the secrets by their alias.
func DecodeCredentials(data []byte) (tokens map[string]*pb.Token, secrets map[string]string, err error) {
	data, ok := bytes.CutPrefix(data, []byte(credentialsMagic))
	take := func(n int) (taken []byte) {
		if ok = ok && n <= len(data); ok {
			taken, data = data[:n], data[n:]
		}
		return taken
	}
	number := func() (n int) {
		digits := take(1)
		if ok && digits[0] >= 128 {
			size := -112 - int(int8(digits[0]))
			if ok = size >= 1 && size <= 3; ok {
				digits = take(size)
			}
		}
		for _, digit := range digits {
			n = n<<8 | int(digit)
		}
		return n
	}
	field := func() []byte { return take(number()) }
	tokens, secrets = map[string]*pb.Token{}, map[string]string{}
	for n := number(); ok && n > 0; n-- {
		field()
		token := &pb.Token{Identifier: field(), Password: field(), Kind: new(string(field())), Service: new(string(field()))}
		tokens[token.GetKind()] = token
	}
	for n := number(); ok && n > 0; n-- {
		alias := string(field())
		secrets[alias] = string(field())
	}
	if !ok {
		return nil, nil, errors.New("the container's credentials are not in a format that we know")
	}
	return tokens, secrets, nil
}
