package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

const (
	// BalancerAnnotation, on a Service, names the target group or classic balancer that its requests come through.
	BalancerAnnotation = "sandbox/balancer"
	// witnessPeriod is how often the balancers and the machines are looked at. Endpoints are watched.
	witnessPeriod = 20 * time.Millisecond
)

// Witness times how long each Service of a namespace goes unserved.
//
// It is a model, since no container runs and no request is sent. A Service is served while there is a
// way from its balancer, through a healthy target, to a ready endpoint whose pod is on a running
// machine. With externalTrafficPolicy: Local that must be the target's own. Proxies and health checks
// take no time, and a pod that has been told to stop serves nothing.
type Witness struct {
	sandbox *Sandbox

	mu     sync.Mutex
	routes map[string]*route // by Service
	// running is as it was at the last change.
	running machinesUp
}

type route struct {
	service  *corev1.Service
	balancer string
	// endpoints holds, by EndpointSlice, the nodes of the ready ones.
	endpoints  map[string][]string
	everServed bool
	outages    []Outage
}

// Outage is a time in which a Service was not served. To is zero while it lasts.
type Outage struct{ From, To time.Time }

// Witness follows a namespace's Services until ctx ends. Each counts from when it is first served.
func (s *Sandbox) Witness(ctx context.Context, namespace string) (*Witness, error) {
	w, kube := &Witness{sandbox: s, routes: map[string]*route{}}, s.Cluster.Client
	err := cluster.Watch(ctx, kube.CoreV1().RESTClient(), "services", namespace, func(service *corev1.Service, gone bool) {
		w.change(service.Name, func(r *route) {
			if r.service, r.balancer = service, service.Annotations[BalancerAnnotation]; gone {
				r.service = nil
			}
		})
	})
	if err != nil {
		return nil, err
	}
	go func() {
		for ticks := time.Tick(witnessPeriod); ctx.Err() == nil; <-ticks {
			w.change("", func(*route) {})
		}
	}()
	return w, cluster.Watch(ctx, kube.DiscoveryV1().RESTClient(), "endpointslices", namespace, func(slice *discoveryv1.EndpointSlice, gone bool) {
		var nodes []string
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; !gone && ready != nil && *ready && endpoint.NodeName != nil {
				nodes = append(nodes, *endpoint.NodeName)
			}
		}
		w.change(slice.Labels[discoveryv1.LabelServiceName], func(r *route) { r.endpoints[slice.Name] = nodes })
	})
}

// change edits one route, and then judges all that may have changed.
func (w *Witness) change(service string, edit func(*route)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.routes[service] == nil {
		w.routes[service] = &route{endpoints: map[string][]string{}}
	}
	edited := w.routes[service]
	edit(edited)
	running, now := w.sandbox.runningInstances(), time.Now()
	sameMachines := maps.Equal(running.instanceOf, w.running.instanceOf)
	w.running = running
	for _, r := range w.routes {
		if r != edited && r.balancer == "" && sameMachines {
			continue
		}
		served := r.service != nil && w.serves(r, running)
		// A Service that has been deleted is missed by nobody.
		switch missed := r.everServed && r.service != nil && !served; {
		case missed && !r.down():
			r.outages = append(r.outages, Outage{From: now})
		case !missed && r.down():
			r.outages[len(r.outages)-1].To = now
		}
		r.everServed = r.everServed || served
	}
}

func (r *route) down() bool { return len(r.outages) > 0 && r.outages[len(r.outages)-1].To.IsZero() }

func (w *Witness) serves(r *route, running machinesUp) bool {
	var withPod []string
	for _, nodes := range r.endpoints {
		for _, node := range nodes {
			if id, runs := running.instanceOf[node]; runs {
				withPod = append(withPod, id)
			}
		}
	}
	if r.balancer == "" || len(withPod) == 0 {
		return len(withPod) > 0
	}
	local := r.service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	return slices.ContainsFunc(w.sandbox.Account.HealthyTargets(r.balancer), func(id string) bool {
		return running.has[id] && (!local || slices.Contains(withPod, id))
	})
}

// machinesUp holds the instances that run, by ID and by their Nodes' names.
type machinesUp struct {
	has        map[string]bool
	instanceOf map[string]string
}

func (s *Sandbox) runningInstances() machinesUp {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := machinesUp{make(map[string]bool, len(s.machines)), make(map[string]string, len(s.machines))}
	for id, m := range s.machines {
		if !m.down {
			running.has[id], running.instanceOf[m.Name] = true, id
		}
	}
	return running
}

// Served reports whether a Service is served now.
func (w *Witness) Served(service string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.routes[service]
	return r != nil && r.service != nil && r.everServed && !r.down()
}

// Outages returns those of a Service so far.
func (w *Witness) Outages(service string) []Outage {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.routes[service]; r != nil {
		return slices.Clone(r.outages)
	}
	return nil
}

// Unserved returns how long a Service has gone unserved so far.
func (w *Witness) Unserved(service string) (total time.Duration) {
	for _, outage := range w.Outages(service) {
		if outage.To.IsZero() {
			outage.To = time.Now()
		}
		total += outage.To.Sub(outage.From)
	}
	return total
}
