// Bench measures the speed, cost, size and scale of the synthesized stack on the sandbox, and prints
// Markdown tables with each target and whether it was met.
//
// It is a benchmark and not a test: a missed target is reported, and only a measurement that could
// not be made gives a failing exit code. Run it with `make bench`, on a quiet machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
)

// bench is one run of the program.
type bench struct {
	options
	*report
	checkout sandbox.Checkout
	template *cloudformation.Template
	dir      string
}

type options struct {
	only, cases                     []string
	runs, shrink, noticePods, burst int
	transitionDelay, coldStartDelay time.Duration
	blocked                         time.Duration
}

// part is the least that -only can choose.
type part struct {
	section, name string
	measure       func(*bench, context.Context) error
}

var parts = []part{
	{"speed", "races", (*bench).speed},
	{"speed", "default", (*bench).defaultCost},
	{"speed", "protections", (*bench).protections},
	{"speed", "unserved", (*bench).unserved},
	{"speed", "reaction", (*bench).reaction},
	{"cost", "cost", (*bench).cost},
	{"size", "binaries", (*bench).binaries},
	{"size", "memory", (*bench).memory},
	{"scale", "notices", (*bench).manyNotices},
	{"scale", "capped", (*bench).cappedNotices},
	{"scale", "roll", (*bench).roll},
	{"scale", "campaign", (*bench).campaign},
}

func main() {
	log.SetFlags(log.Ltime)
	o, err := readFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func readFlags() (options, error) {
	var o options
	var partNames, caseNames []string
	for _, p := range parts {
		partNames = append(partNames, p.section, p.name)
	}
	for _, c := range speedCases {
		caseNames = append(caseNames, c.name)
	}
	flag.Func("only", "a `list` of sections: speed (or its parts races, default, protections, unserved, reaction), cost, size (or binaries, memory), scale (or notices, capped, roll, campaign)", oneOrMore(&o.only, partNames))
	flag.Func("cases", "a `list` of speed cases: "+strings.Join(caseNames, ", "), oneOrMore(&o.cases, caseNames))
	flag.IntVar(&o.runs, "runs", 3, "how often each speed case is run for each contender")
	flag.DurationVar(&o.transitionDelay, "transition-delay", 0, "speed: assume this delay per state; runs only the stack, cold, with no verdict")
	flag.DurationVar(&o.coldStartDelay, "cold-start-delay", 0, "speed: assume this delay per cold start; likewise")
	flag.DurationVar(&o.blocked, "blocked", 5*time.Minute, "cost: how long a drain is really blocked; the rest of the hour is projected")
	flag.IntVar(&o.noticePods, "notice-pods", 10, "scale: pods on each of the 100 nodes that get a notice")
	flag.IntVar(&o.burst, "burst", 20, "scale: how many notices come at once under a Lambda concurrency of 10")
	flag.IntVar(&o.shrink, "shrink", 1, "divide sizes and waits by this, to try the bench itself; no target is judged")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: choose sections with -only", flag.Arg(0))
	case min(o.runs, o.shrink, o.noticePods, o.burst) < 1:
		return o, errors.New("-runs, -shrink, -burst and -notice-pods must be at least 1")
	case o.transitionDelay < 0 || o.coldStartDelay < 0:
		return o, errors.New("a delay cannot be negative")
	case o.blocked < shortestBlock || o.blocked > time.Hour:
		return o, fmt.Errorf("-blocked must be from %s to 1h", shortestBlock)
	}
	if o.assumesLatency() && o.only == nil {
		o.only = []string{"speed"}
	}
	return o, nil
}

func oneOrMore(chosen *[]string, known []string) func(string) error {
	return func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(known, name) {
				return fmt.Errorf("%q is not one of %s", name, strings.Join(slices.Compact(slices.Sorted(slices.Values(known))), ", "))
			}
			*chosen = append(*chosen, name)
		}
		return nil
	}
}

func (o options) assumesLatency() bool { return o.transitionDelay > 0 || o.coldStartDelay > 0 }

// sized applies -shrink to a count.
func (o options) sized(count int) int { return max(count/o.shrink, 1) }

func run(ctx context.Context, o options) (err error) {
	b := &bench{options: o, report: &report{unjudged: o.shrink > 1}}
	if b.checkout, err = sandbox.FindCheckout(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "bench-"); err != nil {
		return err
	}
	defer func(dir string) { err = errors.Join(err, os.RemoveAll(dir)) }(b.dir)

	b.describeRun(ctx)
	if b, err = b.withSettings(ctx, "default", ""); err != nil {
		return err
	}
	for _, p := range parts {
		if ctx.Err() != nil || o.only != nil && !slices.Contains(o.only, p.section) && !slices.Contains(o.only, p.name) {
			continue
		}
		log.Print(p.name, ": starting")
		start := time.Now()
		if failure := p.measure(b, ctx); failure != nil {
			b.text("**Not measured: %s.** %v", p.name, failure)
			err = errors.Join(err, fmt.Errorf("%s: %w", p.name, failure))
		}
		log.Printf("%s: took %s", p.name, time.Since(start).Round(time.Second))
	}
	b.summarize()
	return err
}

// withSettings returns the bench with another stack. Both write to the same report.
func (b *bench) withSettings(ctx context.Context, name, yaml string) (_ *bench, err error) {
	log.Printf("synthesizing the stack with the %s settings", name)
	other, settings := *b, filepath.Join(b.dir, name+".yaml")
	if err := os.WriteFile(settings, []byte(yaml), 0o600); err != nil {
		return nil, err
	}
	other.template, err = b.checkout.SynthByApp(ctx, settings, filepath.Join(b.dir, name+".out"))
	return &other, err
}
