package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"shardgate.dev/shardgate/internal/test/harness"
)

func number(t harness.T, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	harness.Check(t, err)
	return value
}

// cpuSeconds is the time that a process's threads have spent on a CPU.
func cpuSeconds(t harness.T, pid int) float64 {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	harness.Check(t, err)
	var nanoseconds float64
	for _, thread := range threads {
		if statistics, err := os.ReadFile(thread); err == nil {
			nanoseconds += number(t, strings.Fields(string(statistics))[0])
		}
	}
	return nanoseconds / 1e9
}

func procField(t harness.T, pid int, file, field string) float64 {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	harness.Check(t, err)
	return number(t, string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(content)[1]))
}

const megabyte = 1e6

func residentMB(t harness.T, pid int) float64 {
	return procField(t, pid, "status", "VmRSS") * 1024 / megabyte
}

// privateMB leaves out the pages of the binary, which the kernel shares between processes and can drop.
func privateMB(t harness.T, pid int) float64 {
	return procField(t, pid, "status", "RssAnon") * 1024 / megabyte
}

// percentile goes by nearest rank.
func percentile(samples []float64, share float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[int(math.Ceil(share*float64(len(sorted))))-1]
}

// percentiles returns the same percentile of each route's samples.
func percentiles(samples [][]float64, share float64) (figures []float64) {
	for _, ofRoute := range samples {
		figures = append(figures, percentile(ofRoute, share))
	}
	return figures
}

func median(samples []float64) float64 { return percentile(samples, 0.5) }

func milliseconds(since time.Time) float64 { return time.Since(since).Seconds() * 1000 }

const parallelism = 16

// inParallel calls do with each number below count.
func inParallel(t harness.T, count int, do func(int) error) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	harness.Check(t, group.Wait())
}

// table prints the head of a Markdown table.
func table(title string, columns ...string) {
	fmt.Printf("\n## %s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

// against gives a figure with its ratio to another.
func against(value, baseline float64) string {
	return fmt.Sprintf("%s (%.2f)", figure(value), value/baseline)
}

func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
