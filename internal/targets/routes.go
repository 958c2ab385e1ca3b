package targets

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/rotation"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

const (
	// routePatience is how long a read of routes waits for the shared allowance, and so holds up the step's other pods.
	routePatience = 2 * time.Second
	// mostLocated is how many Nodes a step reads, to tell which of a Local Service's healthy instances still have a pod.
	mostLocated = 30
)

// Routes reads how requests reach Services, for one step.
type Routes struct {
	// Known is by Service.
	Known map[string]rotation.Routes

	run *nodestep.Run
	// What follows changes seldom, and so is read once.
	bindings  map[string]bindings // by namespace
	byPort    map[int32][]balancing.ID
	instances map[string]string // by node
	// unfinished holds the groups of a Service that a look has read before it ran out of calls.
	unfinished map[balancing.ID]rotation.Group
}

type bindings struct {
	list   []kube.Binding
	denied string
}

// NewRoutes is for a step that has signed in.
func NewRoutes(run *nodestep.Run) *Routes {
	return &Routes{
		Known: map[string]rotation.Routes{}, run: run, bindings: map[string]bindings{}, instances: map[string]string{},
		unfinished: map[balancing.ID]rotation.Group{},
	}
}

// ReadEndpoints reads those of the Services again.
func (r *Routes) ReadEndpoints(ctx context.Context, services []serving.Service) error {
	names, readAt := map[string][]string{}, r.run.Now()
	for _, service := range services {
		names[service.Namespace] = append(names[service.Namespace], service.Name)
	}
	read, err := kube.ReadAll(ctx, maps.Keys(names), func(ctx context.Context, namespace string) (map[string][]rotation.Endpoint, error) {
		return r.run.Kube.PodEndpoints(ctx, namespace, names[namespace])
	})
	if err != nil {
		return err
	}
	for _, service := range services {
		routes := r.Known[service.String()]
		routes.Endpoints, routes.EndpointsReadAt = read[service.Namespace][service.Name], readAt
		if service.Local {
			err = errors.Join(err, r.locate(ctx, routes.Endpoints))
		}
		r.Known[service.String()] = routes
	}
	return err
}

// locate fills in the instances of ready endpoints.
func (r *Routes) locate(ctx context.Context, endpoints []rotation.Endpoint) error {
	for i := range endpoints {
		name := endpoints[i].Node
		if _, known := r.instances[name]; !known && name != "" && endpoints[i].Ready && len(r.instances) < mostLocated {
			node, err := r.run.Kube.Node(ctx, name)
			if err != nil {
				return err
			}
			r.instances[name] = "gone"
			if node != nil {
				r.instances[name] = node.NamedInstance()
			}
		}
		endpoints[i].Instance = r.instances[name]
	}
	return nil
}

// ReadGroups reads the Services' balancers, after their endpoints. An error leaves the Services that it concerns as they were.
func (r *Routes) ReadGroups(ctx context.Context, services []serving.Service) error {
	if err := r.readBindings(ctx, services); err != nil {
		return err
	}
	pacer := newPacer(r.run)
	pacer.startBy = r.run.Now().Add(routePatience)
	pacer.endBy = pacer.startBy
	return r.readGroups(ctx, r.run.AWS.Balancers(r.run.Env.Deployment, pacer.wait), services)
}

// ReadGroupsOutOfTurn follows a ReadGroups for which the shared allowance had no room.
func (r *Routes) ReadGroupsOutOfTurn(ctx context.Context, services []serving.Service) error {
	return r.readGroups(ctx, r.run.AWS.UnpacedBalancers(r.run.Env.Deployment), services)
}

func (r *Routes) readGroups(ctx context.Context, client cloud.Balancers, services []serving.Service) (first error) {
	for _, service := range services {
		routes := r.Known[service.String()]
		groups, outOfReach, err := r.groupsOf(ctx, client, service, first)
		if err != nil {
			first = err
			continue
		}
		routes.Groups, routes.OutOfReach, routes.Unread, routes.ReadAt = groups, outOfReach, "", r.run.Now()
		r.Known[service.String()] = routes
	}
	return first
}

// GoWithout has the Services that an error has left unread count as read, for a drain that cannot wait for them.
func (r *Routes) GoWithout(services []serving.Service, since time.Time, cause error) {
	for _, service := range services {
		if routes := r.Known[service.String()]; routes.ReadAt.Before(since) {
			routes.ReadAt, routes.Unread = r.run.Now(), "its endpoints or load balancers could not be read: "+failure.Of(cloud.Explain(cause)).What
			r.Known[service.String()] = routes
		}
	}
}

// Removed takes in a deregistration, which spares a read.
func (r *Routes) Removed(targets ...rotation.Target) {
	clear(r.unfinished)
	for _, routes := range r.Known {
		for _, group := range routes.Groups {
			for i, member := range group.Members {
				if slices.Contains(targets, member.Target) {
					group.Members[i].State = rotation.Draining
				}
			}
		}
	}
}

// readBindings goes on without those that it may not read. An outdated manifest also lacks the verbs that would act on them.
func (r *Routes) readBindings(ctx context.Context, services []serving.Service) error {
	lacking := map[string]bool{}
	for _, service := range services {
		if _, known := r.bindings[service.Namespace]; !known {
			lacking[service.Namespace] = true
		}
	}
	read, err := kube.ReadAll(ctx, maps.Keys(lacking), func(ctx context.Context, namespace string) (bindings, error) {
		list, err := r.run.Kube.Bindings(ctx, namespace)
		if kube.NotGranted(err) {
			return bindings{denied: "we may not list TargetGroupBindings: " + r.run.Kube.GrantFix}, nil
		}
		return bindings{list: list}, err
	})
	maps.Copy(r.bindings, read)
	return err
}

// groupsOf makes no call after an earlier one has failed. A Service that needs none is still read.
func (r *Routes) groupsOf(
	ctx context.Context, client cloud.Balancers, service serving.Service, failed error,
) (groups []rotation.Group, outOfReach string, err error) {
	byIP, outOfReach := r.boundGroups(client, service)
	if failed != nil && (len(byIP) > 0 || service.Local) {
		return nil, "", failed
	}
	if service.Local && !slices.Contains(slices.Collect(maps.Values(byIP)), true) {
		if err := r.addUnbound(ctx, client, service, byIP); err != nil {
			return nil, "", err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byIP)) {
		switch group, err := r.readGroup(ctx, client, id, byIP[id]); {
		case err == nil:
			groups, r.unfinished[id] = append(groups, group), group
		case !errors.Is(err, cloud.ErrNoBalancer):
			return nil, "", err
		}
	}
	maps.DeleteFunc(r.unfinished, func(id balancing.ID, _ rotation.Group) bool {
		_, ofService := byIP[id]
		return ofService
	})
	return groups, outOfReach, nil
}

func (r *Routes) readGroup(ctx context.Context, client cloud.Balancers, id balancing.ID, byIP bool) (rotation.Group, error) {
	if group, read := r.unfinished[id]; read {
		return group, nil
	}
	lag, err := r.lagOf(ctx, client, id)
	if err != nil {
		return rotation.Group{}, err
	}
	members, err := client.Members(ctx, id)
	return rotation.Group{ID: id, ByIP: byIP, Lag: lag, Members: members}, err
}

// boundGroups returns, for each group that a binding names and that matters, whether it has pods and not nodes.
func (r *Routes) boundGroups(client cloud.Balancers, service serving.Service) (byIP map[balancing.ID]bool, outOfReach string) {
	bound := r.bindings[service.Namespace]
	byIP, outOfReach = map[balancing.ID]bool{}, bound.denied
	for _, binding := range bound.list {
		switch id := balancing.TargetGroupID(binding.ARN); {
		case binding.Service != service.Name || binding.ARN == "" || !binding.ByIP && !service.Local:
		case binding.Foreign || !client.Owns(binding.ARN):
			outOfReach = "target group " + id.Name() + " is in another account or region"
		default:
			byIP[id] = binding.ByIP
		}
	}
	return byIP, outOfReach
}

// addUnbound adds the balancers of a Local Service that no binding names: the cloud provider's, and those made by hand.
// Their target groups have the Service's node port.
func (r *Routes) addUnbound(ctx context.Context, client cloud.Balancers, service serving.Service, byIP map[balancing.ID]bool) (err error) {
	if name := service.ClassicName(); name != "" {
		byIP[balancing.ClassicID(name)] = false
		return nil
	}
	if len(byIP) > 0 || !r.run.Settings.LoadBalancers.Search {
		return nil
	}
	if r.byPort == nil {
		r.byPort, err = client.ByPort(ctx, r.run.Doc.Instance.VPC)
	}
	for _, port := range service.NodePorts {
		for _, id := range r.byPort[port] {
			byIP[id] = false
		}
	}
	return err
}

func (r *Routes) lagOf(ctx context.Context, client cloud.Balancers, id balancing.ID) (time.Duration, error) {
	network, known := r.run.Doc.Rotation.Network[id]
	if !known && !id.Classic() {
		var err error
		network, err = client.IsNetwork(ctx, id)
		if err != nil {
			return 0, err
		}
		r.run.Doc.Rotation.Learn(id, network)
	}
	if network {
		return r.run.Settings.LoadBalancers.NLBLag.Std(), nil
	}
	return r.run.Settings.LoadBalancers.ALBLag.Std(), nil
}
