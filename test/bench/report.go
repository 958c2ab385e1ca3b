package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// report prints Markdown to standard output, and keeps count of the targets.
type report struct {
	// unjudged says that the cases are smaller than those that the targets are for.
	unjudged bool
	met      int
	missed   []string
}

func (r *report) heading(title string) { r.text("## %s", title) }

func (r *report) text(format string, args ...any) { fmt.Printf(format+"\n\n", args...) }

// table takes its header as the first row.
func (r *report) table(rows [][]string) {
	for i, row := range rows {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Println("|" + strings.Repeat("---|", len(row)))
		}
	}
	fmt.Println()
}

// verdict records whether a target was met, and returns the cell that says so.
func (r *report) verdict(what string, met bool) string {
	switch {
	case r.unjudged:
		return "not judged"
	case met:
		r.met++
		return "met"
	}
	r.missed = append(r.missed, what)
	return "**missed**"
}

// target is one figure beside its limit.
type target struct {
	what, figure, limit string
	met                 bool
}

func (r *report) targets(subject string, targets ...target) {
	rows := [][]string{{"Measure", "Figure", "Target", "Verdict"}}
	for _, t := range targets {
		rows = append(rows, []string{t.what, t.figure, t.limit, r.verdict(subject+": "+t.what, t.met)})
	}
	r.table(rows)
}

func (r *report) summarize() {
	if r.met+len(r.missed) == 0 {
		return
	}
	r.heading("Summary")
	r.text("%d of %d targets met.", r.met, r.met+len(r.missed))
	for _, what := range r.missed {
		fmt.Println("- Missed:", what)
	}
}

func (b *bench) describeRun(ctx context.Context) {
	command := "make bench"
	if len(os.Args) > 1 {
		command += " ARGS='" + strings.Join(os.Args[1:], " ") + "'"
	}
	machine := fmt.Sprintf("%d cores, %s/%s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	if model := procField("cpuinfo", "model name"); model != "" {
		machine += ", " + model
	}
	if kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(procField("meminfo", "MemTotal"), " kB"), 64); err == nil {
		machine += fmt.Sprintf(", %.0f GiB", kibibytes/(1<<20))
	}
	if load, err := os.ReadFile("/proc/loadavg"); err == nil {
		machine += ", load " + strings.Fields(string(load))[0] + " at the start"
	}
	// If the server cannot run, starting the cluster says why.
	version, _ := exec.CommandContext(ctx, b.checkout.Tool("kube-apiserver"), "--version").Output()
	b.text("# Bench")
	b.text("`%s` on %s: %s; %s; %s.", command, time.Now().Format(time.DateOnly), machine, runtime.Version(), strings.TrimSpace(string(version)))
	b.text("Default settings, on the sandbox. Pods are Ready in 2 s and gone in 3 s. The control plane, the stand-ins and the functions " +
		"share those cores, and none of AWS's own latency is there. The sweep runs only where that is said.")
	if b.unjudged {
		b.text("**Sizes and waits are divided by %d. These figures only show that the bench works.**", b.shrink)
	}
}

// procField returns "" where there is no /proc.
func procField(file, name string) string {
	content, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(content)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func median[T ~int64 | ~float64](values []T) T {
	sorted := slices.SortedFunc(slices.Values(values), cmp.Compare)
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
