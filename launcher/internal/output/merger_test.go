package lines

import "testing"

func TestMerger(t *testing.T) {
	for _, c := range []struct {
		label  bool
		pieces []string // each led by its rank
		want   string
	}{
		{false, []string{"0name? ", "0Ada\n", "1x"}, "name? Ada\nx"},
		{false, []string{"0last", "1line\n"}, "last\nline\n"},
		{false, []string{"0\x00\xff", "1\x01"}, "\x00\xff\x01"},
		{true, []string{"0a\nb", "0c", "1d"}, "[0] a\n[0] bc\n[1] d\n"},
	} {
		m, got := Merger{Label: c.label}, ""
		for _, piece := range c.pieces {
			got += string(m.Add(int(piece[0]-'0'), []byte(piece[1:])))
		}
		if got += string(m.End()); got != c.want {
			t.Errorf("%q became %q", c.pieces, got)
		}
	}
}
