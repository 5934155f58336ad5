package wire

import (
	"encoding/json"
	"strings"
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
	parts := strings.Split(string(all), "\x00")
	*t = parts[:len(parts)-1]
	return err
}
