package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/klog/v2"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/realnode"
)

const (
	// roundPatience bounds a round, and with it the load.
	roundPatience = 10 * time.Minute
	// patience ends a wait for something that should take seconds.
	patience = 2 * time.Minute
	// afterglow is how long the load goes on once all has settled.
	afterglow = 2 * time.Second
)

// round is one drain under load. It has its own account, stack, machines and namespace, on the hub's control plane.
type round struct {
	drainCase
	result
	*sandbox.Sandbox

	hub       *realnode.Hub
	checkout  sandbox.Checkout
	dir       string
	namespace string
	timeline  *timeline
	// workers are the group's first nodes. The first of them is drained, or in a roll all are.
	workers []sandbox.Node
	// caller is a node that stays, from which the requests to ClusterIPs come.
	caller    sandbox.Node
	balancers []*balancer
	streams   []*stream
	// addresses has each machine's by instance ID. A dead one's stays, since a balancer may go on sending to it.
	addresses sync.Map
}

// runRounds runs in a hub, for one case and drainer. It writes each round's result as a line of JSON.
func runRounds(hub *realnode.Hub, args []string) error {
	// The watches complain at the end of each round.
	klog.SetLogger(logr.Discard())
	o, err := parse(args)
	if err != nil {
		return err
	}
	checkout, err := sandbox.FindCheckout()
	if err != nil {
		return err
	}
	options := checkout.Kubernetes()
	options.Machines = hub
	// Nothing needs closing: it all ends with the hub.
	kube, err := cluster.Start(context.Background(), options)
	if err != nil {
		return err
	}
	c := o.cases[0]
	for drain := 1; drain <= o.drains; drain++ {
		r := &round{drainCase: c, hub: hub, checkout: checkout, namespace: fmt.Sprint("round-", drain), timeline: newTimeline()}
		r.result = result{Case: c.name, Drainer: o.drainers[0], Drain: drain, Timing: c.timing(o.seed, drain, o.drains)}
		r.dir = filepath.Join(outDir(checkout), r.result.name())
		if err := r.run(kube); err != nil {
			r.Error = err.Error()
		}
		err := errors.Join(r.timeline.write(filepath.Join(r.dir, "timeline.txt"), r.result), json.NewEncoder(os.Stdout).Encode(r.result))
		if err := errors.Join(err, r.clear(kube)); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) run(kube *cluster.Cluster) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), roundPatience)
	defer cancel()
	r.hub.Logs = r.dir
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	var options sandbox.Options
	if r.roll && r.Drainer != byKubectl {
		options.BootTime = time.Second
	}
	if r.Sandbox, err = sandbox.New(ctx, r.checkout, kube, options); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.prepare(ctx); err != nil {
		return err
	}
	proxy, err := startProxy(ctx, r.hub, r.balancers, r.alb)
	if err != nil {
		return err
	}
	defer proxy.stop()

	group, ctx := errgroup.WithContext(ctx)
	background, done := context.WithCancel(ctx)
	group.Go(func() error { return repeat(background, 20*time.Millisecond, func() error { return r.steer(proxy) }) })
	group.Go(func() error {
		return repeat(background, time.Second, func() error { return r.RemoveDeadNodes(background) })
	})
	group.Go(func() error {
		defer done()
		return r.measure(ctx)
	})
	return group.Wait()
}

// prepare deploys the stack, boots the nodes and starts the workloads.
func (r *round) prepare(ctx context.Context) error {
	if err := r.timeline.watch(ctx, r.Sandbox, r.namespace); err != nil {
		return err
	}
	if err := r.addNodes(ctx); err != nil {
		return err
	}
	if r.Drainer != byKubectl {
		template, err := cloudformation.Load(filepath.Join(outDir(r.checkout), "node-drainer.template.json"))
		if err != nil {
			return err
		}
		template.WithoutZips = true
		parameters := map[string]string{"ClusterName": sandbox.ClusterName, "CodeBucket": "releases", "Settings": r.settings()}
		if err := errors.Join(r.AllowReplaceFirst(ctx), r.Deploy(ctx, template, parameters)); err != nil {
			return err
		}
	}
	if err := r.awaitNodes(ctx, append(r.workers, r.caller)...); err != nil {
		return err
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.namespace}}
	if _, err := r.Cluster.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}
	for _, w := range r.workloads {
		if err := errors.Join(r.expose(ctx, w), r.launch(ctx, w)); err != nil {
			return fmt.Errorf("start the workload %s: %w", w.name, err)
		}
	}
	return nil
}

func (r *round) addNodes(ctx context.Context) (err error) {
	workers := 3
	if r.roll || r.zone {
		workers = 4
	}
	for i := range workers {
		instance := account.InstanceSpec{Spot: r.spot}
		if r.zone && i >= 2 {
			instance.Zone = account.Region + "b"
		}
		node, err := r.AddNode(ctx, sandbox.NodeSpec{Name: fmt.Sprintf("node-%d%c", r.Drain, 'a'+i), Instance: instance})
		if err != nil {
			return err
		}
		r.workers, r.caller = append(r.workers, node), node
	}
	if r.roll {
		r.caller, err = r.AddNode(ctx, sandbox.NodeSpec{
			Name: fmt.Sprint("caller-", r.Drain), Ungrouped: true, Labels: map[string]string{corev1.LabelNodeExcludeBalancers: "true"},
			Taints: []corev1.Taint{{Key: "caller", Effect: corev1.TaintEffectNoSchedule}},
		})
	}
	return err
}

func (r *round) awaitNodes(ctx context.Context, nodes ...sandbox.Node) error {
	return until(ctx, func() error {
		for _, node := range nodes {
			if !r.timeline.takesPods(node.Name) {
				return fmt.Errorf("%s is not Ready: see its log in %s", node.Name, r.dir)
			}
		}
		return nil
	})
}

// measure sends requests from before the drain until the machines are dead and every balancer has caught up.
func (r *round) measure(ctx context.Context) error {
	if err := until(ctx, r.settled); err != nil {
		return err
	}
	if err := r.checkPlacement(); err != nil {
		return err
	}
	// kube-proxy writes its rules at most once a second, so it may not have the last pod yet.
	time.Sleep(afterglow)
	loading, stop := context.WithCancel(ctx)
	var load sync.WaitGroup
	for _, s := range r.streams {
		load.Go(func() { s.run(loading) })
	}
	time.Sleep(r.Timing.Quiet)

	began := r.timeline.begin()
	err := r.drain(ctx)
	r.Took = time.Since(began)
	if err == nil {
		err = until(ctx, func() error { return errors.Join(r.drainedNodesGone(), r.settled()) })
	}
	time.Sleep(afterglow)
	stop()
	load.Wait()
	r.Evicted = r.timeline.lastEvictions()
	for _, s := range r.streams {
		r.Counts = append(r.Counts, s.counted(began))
		r.timeline.addFailures(s)
	}
	return err
}

// addStreams has the round send to an address on new connections, and on ones that are kept alive.
func (r *round) addStreams(w workload, way way, address string, dial func(context.Context, string, string) (net.Conn, error)) {
	for _, keepAlive := range []bool{false, true} {
		r.streams = append(r.streams, &stream{count: count{Workload: w.name, Way: way, KeepAlive: keepAlive}, address: address, takes: r.requestTime(), dial: dial})
	}
}

// clear leaves the control plane empty for the next round.
func (r *round) clear(kube *cluster.Cluster) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	core, atOnce := kube.Client.CoreV1(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	return errors.Join(
		r.hub.PowerOffAll(),
		ignoreNotFound(core.Namespaces().Delete(ctx, r.namespace, atOnce)),
		core.Pods(r.namespace).DeleteCollection(ctx, atOnce, metav1.ListOptions{}),
		core.Nodes().DeleteCollection(ctx, atOnce, metav1.ListOptions{}))
}

// ignoreNotFound is for a round that has failed before it made its namespace.
func ignoreNotFound(err error) error { return utilerrors.FilterOut(err, apierrors.IsNotFound) }

// until returns what was still wrong, if that outlasts its patience.
func until(ctx context.Context, wrong func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := wrong()
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// repeat does work until it fails or ctx ends.
func repeat(ctx context.Context, pause time.Duration, work func() error) error {
	for ; ctx.Err() == nil; time.Sleep(pause) {
		if err := work(); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
