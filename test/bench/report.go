package main

import (
	"fmt"
	"math"
	"strconv"
)

// report prints a section's figures as they come, and remembers the targets missed.
type report struct {
	// dir is for the section's files, and is removed after it.
	dir    string
	missed []string
}

// figure prints a value that has no target. The note gives what lies behind it, and may be empty.
func (r *report) figure(name string, value float64, unit, note string) {
	r.line(name, value, unit, "", note)
}

func (r *report) atMost(name string, value, target float64, unit, note string) {
	r.judge(name, value, unit, "<= "+number(target), value <= target, note)
}

func (r *report) atLeast(name string, value, target float64, unit, note string) {
	r.judge(name, value, unit, ">= "+number(target), value >= target, note)
}

func (r *report) judge(name string, value float64, unit, target string, met bool, note string) {
	verdict := "ok"
	if !met {
		verdict, r.missed = "MISSED", append(r.missed, name)
	}
	r.line(name, value, unit, fmt.Sprintf("%-8s %s", target, verdict), note)
}

func (r *report) line(name string, value float64, unit, verdict, note string) {
	fmt.Printf("  %-56s %7s %-4s %-16s %s\n", name, number(value), unit, verdict, note)
}

// number keeps three digits, or more where they stand before the point.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
