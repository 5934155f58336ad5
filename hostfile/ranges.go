package hostfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const maxPattern = 1 << 20

var errTooMany = fmt.Errorf("a list names at most %d hosts", maxHosts)

// Expand returns the names in a list with ranges, such as g-[009-010,012],r[1-2]n[1-2],
// in order and with leading zeros kept.
func Expand(list string) ([]string, error) {
	var all []string
	for _, pattern := range splitList(list) {
		if pattern = strings.TrimSpace(pattern); pattern == "" {
			continue
		}
		names, err := expand(pattern)
		if err != nil {
			return nil, err
		}
		if all = append(all, names...); len(all) > maxHosts {
			return nil, errTooMany
		}
	}
	return all, nil
}

func expand(pattern string) ([]string, error) {
	if len(pattern) > maxPattern {
		return nil, errors.New("the name is too long")
	}
	names := []string{""}
	for pattern != "" {
		text, rest, opens := strings.Cut(pattern, "[")
		inside, after, closes := strings.Cut(rest, "]")
		if opens != closes || strings.Contains(text, "]") {
			return nil, errors.New("the brackets do not pair up; a range looks like n[1-4]")
		}
		numbers := []string{""}
		if opens {
			var err error
			if numbers, err = expandNumbers(inside); err != nil {
				return nil, err
			}
		}
		if len(names)*len(numbers) > maxHosts {
			return nil, errTooMany
		}
		if len(names[0])+len(text) > 253 {
			return nil, errors.New("the name is too long")
		}
		var longer []string
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+text+number)
			}
		}
		names, pattern = longer, after
	}
	return names, nil
}

func expandNumbers(ranges string) ([]string, error) {
	var numbers []string
	for part := range strings.SplitSeq(ranges, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			last = first
		}
		low, errLow := strconv.ParseUint(first, 10, 31)
		high, errHigh := strconv.ParseUint(last, 10, 31)
		if errLow != nil || errHigh != nil || low > high || len(first) > 10 {
			return nil, fmt.Errorf("[%.40s] is not a range; write it as [1-4] or [01-04,07]", ranges)
		}
		if len(numbers)+int(high-low) >= maxHosts {
			return nil, errTooMany
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return numbers, nil
}

// splitList cuts at the commas that are outside brackets.
func splitList(list string) []string {
	var parts []string
	start, inside := 0, false
	for i, c := range list {
		switch {
		case c == '[' || c == ']':
			inside = c == '['
		case c == ',' && !inside:
			parts, start = append(parts, list[start:i]), i+1
		}
	}
	return append(parts, list[start:])
}
