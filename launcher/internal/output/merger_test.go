package output

import "testing"

func TestMerger(t *testing.T) {
	for name, c := range map[string]struct {
		label  bool
		pieces []string // each led by its rank
		want   string
	}{
		"a rank finishes its own line":       {false, []string{"0name? ", "0Ada\n", "1x"}, "name? Ada\nx"},
		"another rank starts a new line":     {false, []string{"0last", "1line\n"}, "last\nline\n"},
		"binary data gets no newline":        {false, []string{"0\x00\xff", "1\x01"}, "\x00\xff\x01"},
		"every labelled line is a whole one": {true, []string{"0a\nb", "0c", "1d"}, "[0] a\n[0] bc\n[1] d\n"},
	} {
		t.Run(name, func(t *testing.T) {
			m := merger{label: c.label}
			got := ""
			for _, piece := range c.pieces {
				got += string(m.add(int(piece[0]-'0'), []byte(piece[1:])))
			}
			got += string(m.end())
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
