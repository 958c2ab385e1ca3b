package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/realnode"
)

type options struct {
	plan
	seed uint64
	hubs int
}

func main() {
	realnode.Enter(runRounds)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "requests:", err)
		os.Exit(1)
	}
}

func parse(args []string) (options, error) {
	var o options
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	flags := flag.NewFlagSet("requests", flag.ExitOnError)
	caseList := flags.String("cases", strings.Join(names, ","), "the cases to run")
	workloadList := flags.String("workloads", "", "run only these of the cases' workloads, such as one,two")
	drainerList := flags.String("drainers", byStack+","+byKubectl, "who drains; "+byOptOut+" is node-drainer on pods that are not taken out of rotation")
	flags.IntVar(&o.drains, "drains", 5, "drains for each case and drainer")
	flags.IntVar(&o.hubs, "hubs", max(runtime.NumCPU()/2, 1), "how many clusters run at once; with less than two cores each, requests time out")
	flags.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "draws the balancers' lags; by default a new one")
	_ = flags.Parse(args) // It exits on an error.
	if o.drains < 1 || o.drains > 100 || o.hubs < 1 || flags.NArg() > 0 {
		return o, errors.New("-drains takes 1 to 100 and -hubs at least 1, and there are no other arguments")
	}
	o.drainers = slices.Compact(strings.Split(*drainerList, ","))
	for _, drainer := range o.drainers {
		if !slices.Contains([]string{byStack, byKubectl, byOptOut}, drainer) {
			return o, fmt.Errorf("the drainer %q is not %s, %s or %s", drainer, byStack, byKubectl, byOptOut)
		}
	}
	for name := range strings.SplitSeq(*caseList, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return o, fmt.Errorf("the case %q is not one of %s", name, strings.Join(names, ", "))
		}
		c := cases[i]
		c.workloads = slices.DeleteFunc(slices.Clone(c.workloads), func(w workload) bool {
			return *workloadList != "" && !slices.Contains(strings.Split(*workloadList, ","), w.name)
		})
		if len(c.workloads) == 0 {
			return o, fmt.Errorf("the case %s has none of the workloads %s", name, *workloadList)
		}
		o.cases = append(o.cases, c)
	}
	return o, nil
}

// outDir holds the template, and a folder for each round of the last run.
func outDir(checkout sandbox.Checkout) string { return checkout.Path(".tools", "requests") }

func run(ctx context.Context, args []string) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("real nodes need root, to make their namespaces")
	}
	checkout, err := sandbox.FindCheckout()
	if err != nil {
		return err
	}
	began, out := time.Now(), outDir(checkout)
	if err := os.RemoveAll(out); err != nil {
		return err
	}
	if _, err := checkout.SynthPlain(ctx, out); err != nil {
		return err
	}
	fmt.Printf("Draining real nodes, with -seed %d. Each round leaves its timeline in %s.\n", o.seed, out)

	var results rounds
	var mu sync.Mutex
	collect := func(r result) {
		mu.Lock()
		defer mu.Unlock()
		results = append(results, r)
		fmt.Println(r)
	}
	var hubs errgroup.Group
	hubs.SetLimit(o.hubs)
	for _, c := range o.cases {
		for _, drainer := range o.drainers {
			// The last of a repeated flag counts.
			own := append(slices.Clone(args), "-cases", c.name, "-drainers", drainer, "-seed", fmt.Sprint(o.seed))
			hubs.Go(func() error { return runHub(ctx, own, collect) })
		}
	}
	err = hubs.Wait()
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}

	o.print(os.Stdout, results)
	fmt.Printf("\n%d rounds in %s, with -seed %d.\n", len(results), time.Since(began).Round(time.Second), o.seed)
	if faults := o.faults(results); len(faults) > 0 {
		err = errors.Join(fmt.Errorf("the run has failed:\n  %s", strings.Join(faults, "\n  ")), err)
	}
	return err
}

// runHub has a hub run the rounds of one case and drainer, and passes on each result as it comes.
func runHub(ctx context.Context, args []string, collect func(result)) error {
	reader, writer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- realnode.RunHub(ctx, writer, os.Stderr, args...)
		_ = writer.Close()
	}()
	for results := json.NewDecoder(reader); ; {
		var r result
		if results.Decode(&r) != nil {
			_ = reader.Close()
			return <-ended
		}
		collect(r)
	}
}
