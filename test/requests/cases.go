package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// way is a way in to a workload.
type way string

const (
	nodePort  way = "NodePort"
	local     way = "Local"
	ipTargets way = "IP targets"
	clusterIP way = "ClusterIP"
)

var allWays = []way{nodePort, local, ipTargets, clusterIP}

// The drainers.
const (
	byStack   = "node-drainer"
	byKubectl = "kubectl"
	// byOptOut is node-drainer, on pods that are annotated not to be taken out of rotation. It shows what that costs in time.
	byOptOut = "opted-out"
)

// placement says where a workload's pods start.
type placement int

const (
	// spread puts at most one pod on a node.
	spread placement = iota
	onDrainedNode
	offDrainedNode
)

type workload struct {
	name, title      string
	replicas         int
	placement        placement
	budget, stateful bool
	nginx, graceful  bool
	// gated gives the pods the load balancer controller's readiness gate.
	gated bool
	ways  []way
}

var (
	three    = workload{name: "three", title: "3 replicas with a budget", replicas: 3, budget: true, ways: allWays}
	two      = workload{name: "two", title: "2 on the node with none", replicas: 2, placement: onDrainedNode, ways: allWays}
	one      = workload{name: "one", title: "1 replica", replicas: 1, placement: onDrainedNode, ways: allWays}
	stateful = workload{name: "stateful", title: "StatefulSet of 3", replicas: 3, stateful: true, ways: allWays}
	away     = workload{name: "away", title: "2 on other nodes", replicas: 2, placement: offDrainedNode, ways: allWays}
	nginx    = workload{name: "nginx", title: "3 of nginx with a budget", replicas: 3, budget: true, nginx: true, ways: allWays}
	graceful = workload{name: "graceful", title: "3 that close their connections", replicas: 3, budget: true, graceful: true, ways: allWays}
	gated    = workload{name: "gated", title: "3 with a readiness gate", replicas: 3, budget: true, gated: true, ways: allWays}
	// With no balancer to wait for, this one shows whether the wait for kube-proxy is enough by itself.
	internal = workload{name: "internal", title: "1 replica with no balancer", replicas: 1, placement: onDrainedNode, ways: []way{clusterIP}}
)

// drainCase is one kind of drain. Its workloads share the nodes, and each has its own Services, balancers and load.
type drainCase struct {
	name      string
	workloads []workload
	// spot drains on a spot notice, roll replaces four nodes, and zone evacuates two of four. Any other drain is a scale-in.
	spot, roll, zone bool
	// alb makes the balancers ALBs, and not NLBs.
	alb bool
	// defaults leaves every setting as it is, and has the lag that users report of an ALB.
	defaults bool
	// longRequests take 5 s each, and not 50 ms.
	longRequests bool
}

// cases has the slowest first, so that the hubs end at about the same time.
var cases = []drainCase{
	{name: "roll", roll: true, workloads: []workload{three, one}},
	{name: "zone", zone: true, defaults: true, alb: true, workloads: []workload{three, two, one}},
	{name: "defaults", defaults: true, alb: true, workloads: []workload{three, one}},
	{name: "scale-in", workloads: []workload{three, two, one, stateful}},
	{name: "spot", spot: true, defaults: true, alb: true, workloads: []workload{three, two, one}},
	{name: "apps", workloads: []workload{nginx, graceful, gated, internal}},
	{name: "empty", longRequests: true, workloads: []workload{away}},
}

// shortLag is the setting that covers the lags of all cases but those with default settings.
const shortLag = 6 * time.Second

// settings is the case's drainer.yaml. It shortens only the lag of the kind of balancer that the case has.
func (c drainCase) settings() string {
	var lines []string
	switch {
	case c.defaults:
	case c.alb:
		lines = append(lines, fmt.Sprintf("loadBalancers: {albLag: %s}", shortLag))
	default:
		lines = append(lines, fmt.Sprintf("loadBalancers: {nlbLag: %s}", shortLag))
	}
	if c.roll {
		lines = append(lines, "launch: {enabled: true}")
	}
	return strings.Join(lines, "\n")
}

func (c drainCase) requestTime() time.Duration {
	if c.longRequests {
		return 5 * time.Second
	}
	return 50 * time.Millisecond
}

// timing is what differs between the drains of a case.
type timing struct {
	// Lag is how long a deregistered target still gets new connections, and Initial how long a new one gets none.
	Lag, Initial, CheckInterval time.Duration
	// Quiet is how long the load runs before the drain. It varies so that drains meet the kubelet's 10 s tick in any phase.
	Quiet time.Duration
}

// timing draws the times of one drain out of so many. Each drain takes its lag from another part of the range.
func (c drainCase) timing(seed uint64, drain, drains int) timing {
	random := rand.New(rand.NewPCG(seed, uint64(drain)))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(most-least)))).Truncate(time.Millisecond)
	}
	least, most := 2*time.Second, shortLag
	if c.defaults {
		least, most = 9*time.Second, 12*time.Second
	}
	part := (most - least) / time.Duration(drains)
	return timing{
		Lag:           between(most-time.Duration(drain)*part, most-time.Duration(drain-1)*part),
		Initial:       between(time.Second, 4*time.Second),
		CheckInterval: between(time.Second, 2*time.Second),
		Quiet:         c.requestTime() + between(time.Second, 6*time.Second),
	}
}
