package ranges

import (
	"slices"
	"testing"
)

func TestFormat(t *testing.T) {
	if got := Format([]int{7, 2, 0, 1, 3, 9, 10}); got != "0-3,7,9-10" {
		t.Errorf("got %s", got)
	}
}

func FuzzWhatIsReadIsWrittenTheSame(f *testing.F) {
	f.Add("0-3,7,9-10")
	f.Add("5-2,1-99999999999,-1")
	f.Fuzz(func(t *testing.T, text string) {
		has := Members(text, 64)
		var numbers []int
		for n, isMember := range has {
			if isMember {
				numbers = append(numbers, n)
			}
		}
		if again := Format(numbers); !slices.Equal(Members(again, 64), has) {
			t.Errorf("%q is %v, but %q is not", text, numbers, again)
		}
	})
}
