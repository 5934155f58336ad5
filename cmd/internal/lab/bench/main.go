// Bench runs on the testbed's login host, for scripts/bench. It runs the sides
// of each comparison in turn, so that all meet the same load.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A side is shell code. Its figure is its time, unless it prints figure=NUMBER.
type side struct{ name, code string }

type comparison struct {
	name   string
	prints string // what every side's output must match
	target string // for the first side over the second
	unit   string
	sides  []side
}

var failed bool

func main() {
	runs := flag.Int("runs", 5, "timed runs of each side, after one that is not")
	flag.Parse()
	for _, c := range comparisons() {
		if regexp.MustCompile(flag.Arg(0)).MatchString(c.name) {
			c.run(*runs)
		}
	}
	if failed {
		log.Fatal("a run gave the wrong output")
	}
}

var figure = regexp.MustCompile(`(?:figure|microseconds)=([\d.]+)`)

func (c comparison) measure(s side) float64 {
	began := time.Now()
	out, err := exec.Command("timeout", "5m", "bash", "-c", s.code).CombinedOutput()
	value := time.Since(began).Seconds()
	if err != nil || !regexp.MustCompile(c.prints).Match(out) {
		log.Printf("%s, %s: %v; want %s in:\n%s", c.name, s.name, err, c.prints, out[max(len(out)-2000, 0):])
		failed = true
		return math.NaN()
	}
	if m := figure.FindSubmatch(out); m != nil {
		value, _ = strconv.ParseFloat(string(m[1]), 64)
	}
	return value
}

func (c comparison) run(runs int) {
	values := make([][]float64, len(c.sides))
	for run := range runs + 1 {
		for i, s := range c.sides {
			if value := c.measure(s); run > 0 {
				values[i] = append(values[i], value)
			}
		}
	}
	fmt.Printf("%s (target: %s)\n", c.name, c.target)
	for i, s := range c.sides {
		slices.Sort(values[i])
		line := fmt.Sprintf("  %-28s %8.3f %s (%.3f to %.3f)", s.name, values[i][runs/2], c.unit, values[i][0], values[i][runs-1])
		if i > 0 && !strings.HasPrefix(s.name, "mpiyarn") {
			line += fmt.Sprintf("  ratio %.2f", values[0][runs/2]/values[i][runs/2])
		} else if i > 0 {
			line += fmt.Sprintf("  ratio %.2f to the first peer", values[i][runs/2]/values[1][runs/2])
		}
		fmt.Println(line)
	}
}
