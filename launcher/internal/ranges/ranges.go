// Package ranges writes a set of numbers as 0-3,7, and reads that.
package ranges

import (
	"slices"
	"strconv"
	"strings"
)

// Format sorts the numbers and writes them.
func Format(numbers []int) string {
	slices.Sort(numbers)
	var parts []string
	for len(numbers) > 0 {
		run := 1
		for run < len(numbers) && numbers[run] == numbers[0]+run {
			run++
		}
		part := strconv.Itoa(numbers[0])
		if run > 1 {
			part += "-" + strconv.Itoa(numbers[run-1])
		}
		parts = append(parts, part)
		numbers = numbers[run:]
	}
	return strings.Join(parts, ",")
}

// Members reports, for each number below the limit, whether the text has it.
// It stops at a part that is damaged or out of order.
func Members(text string, limit int) []bool {
	has := make([]bool, limit)
	next := 0
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRun := strings.Cut(part, "-")
		if !isRun {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || first < next {
			break
		}
		for next = first; next <= last && next < limit; next++ {
			has[next] = true
		}
	}
	return has
}
