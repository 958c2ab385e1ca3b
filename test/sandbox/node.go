package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// NodeSpec describes an instance and its Node. Only the name is required.
type NodeSpec struct {
	Name string
	// Instance is in the group GroupName, unless it names another or is Ungrouped. A group that the
	// account lacks is made, and tagged as the cluster's.
	Instance account.InstanceSpec
	// Ungrouped puts the instance in no group, and tags it as the cluster's unless it has tags.
	Ungrouped bool
	// Cluster is the ID of a served cluster, ClusterName by default.
	Cluster string
	// TargetGroups and ClassicBalancers hold the instance. Those that the account lacks are made,
	// and tagged as the cluster's.
	TargetGroups, ClassicBalancers []string
	Labels                         map[string]string
	Taints                         []corev1.Taint
	// NotReady leaves the kubelet stopped, until Cluster.StartKubelet.
	NotReady bool
}

// Node is an instance that has joined a cluster.
type Node struct {
	Name, InstanceID string
	Cluster          *cluster.Cluster
}

// machine ties a kubelet to its instance's state.
type machine struct {
	Node
	down bool
	// switched closes when the kubelet has followed the last change.
	switched chan struct{}
}

// AddNode adds a running instance, with a Ready Node whose kubelet runs while the instance does.
func (s *Sandbox) AddNode(ctx context.Context, spec NodeSpec) (Node, error) {
	spec.Cluster = cmp.Or(spec.Cluster, ClusterName)
	if err := s.checkNodeName(ctx, spec); err != nil {
		return Node{}, err
	}
	if !spec.Ungrouped {
		spec.Instance.Group = cmp.Or(spec.Instance.Group, GroupName)
	} else if spec.Instance.Tags == nil {
		spec.Instance.Tags = ClusterTags(spec.Cluster)
	}
	if spec.Instance.Group == GroupName {
		spec.Instance.Zone = cmp.Or(spec.Instance.Zone, account.Zone)
	}
	if err := s.ensureGroup(ctx, spec); err != nil {
		return Node{}, err
	}
	instance, err := s.Account.AddInstance(spec.Instance)
	if err != nil {
		return Node{}, err
	}
	return s.Join(ctx, instance, spec)
}

// ensureGroup makes the node's group if need be. An instance that is added has been running for an hour,
// so the rules that run each minute have seen its group.
func (s *Sandbox) ensureGroup(ctx context.Context, spec NodeSpec) error {
	s.grouping.Lock()
	defer s.grouping.Unlock()
	if spec.Instance.Group == "" || s.Account.HasGroup(spec.Instance.Group) {
		return nil
	}
	if err := s.Account.PutGroup(account.Group{Name: spec.Instance.Group, Tags: ClusterTags(spec.Cluster)}); err != nil {
		return err
	}
	return s.PassMinute(ctx)
}

// checkNodeName refuses a name before an instance exists that could never join under it.
func (s *Sandbox) checkNodeName(ctx context.Context, spec NodeSpec) error {
	if problems := append(validation.IsDNS1123Subdomain(spec.Name), validation.IsValidLabelValue(spec.Name)...); len(problems) > 0 {
		return fmt.Errorf("%q cannot name a node: %s", spec.Name, strings.Join(problems, "; "))
	}
	kube, err := s.clusterOf(spec)
	if err != nil {
		return err
	}
	_, err = kube.Client.CoreV1().Nodes().Get(ctx, spec.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("there is a node named %s already", spec.Name))
}

func (s *Sandbox) clusterOf(spec NodeSpec) (*cluster.Cluster, error) {
	if kube := s.servedAs(spec.Cluster); kube != nil {
		return kube, nil
	}
	return nil, fmt.Errorf("no cluster is served as %s", spec.Cluster)
}

// Join gives an instance that exists already, say from Account.Launch, its Node and its balancers.
func (s *Sandbox) Join(ctx context.Context, instance account.Instance, spec NodeSpec) (Node, error) {
	spec.Cluster = cmp.Or(spec.Cluster, ClusterName)
	kube, err := s.clusterOf(spec)
	if err != nil {
		return Node{}, err
	}
	err = kube.AddNode(ctx, cluster.Node{
		Name: spec.Name, InstanceID: instance.ID, Zone: instance.Zone, InstanceType: instance.Type,
		Labels: spec.Labels, Taints: spec.Taints, NotReady: spec.NotReady,
	})
	if err != nil {
		return Node{}, err
	}
	m := &machine{Node: Node{spec.Name, instance.ID, kube}, switched: make(chan struct{})}
	close(m.switched)
	s.mu.Lock()
	s.machines[instance.ID], s.launchSpecs[instance.Group] = m, spec
	s.mu.Unlock()
	return m.Node, s.register(instance.ID, spec)
}

func (s *Sandbox) register(instanceID string, spec NodeSpec) error {
	s.balancing.Lock()
	defer s.balancing.Unlock()
	tags, delay := ClusterTags(spec.Cluster), s.options.DeregistrationDelay
	groupTags := tags
	if s.controlled.Load() {
		groupTags = map[string]string{ControllerTag: spec.Cluster}
	}
	var errs []error
	for _, name := range spec.TargetGroups {
		if s.Account.RegisterTarget(name, instanceID) != nil {
			s.Account.PutTargetGroup(account.TargetGroup{Name: name, Tags: groupTags, DeregistrationDelay: delay})
			errs = append(errs, s.Account.RegisterTarget(name, instanceID))
		}
	}
	for _, name := range spec.ClassicBalancers {
		if s.Account.RegisterWithClassic(name, instanceID) != nil {
			s.Account.PutClassicBalancer(account.ClassicBalancer{Name: name, Tags: tags, DrainingTimeout: delay})
			errs = append(errs, s.Account.RegisterWithClassic(name, instanceID))
		}
	}
	return errors.Join(errs...)
}

// Nodes returns every node that has joined, in no order.
func (s *Sandbox) Nodes() []Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	var nodes []Node
	for _, m := range s.machines {
		nodes = append(nodes, m.Node)
	}
	return nodes
}

// RemoveNode deletes a Node and parts it from its instance, so that another may take its name.
func (s *Sandbox) RemoveNode(ctx context.Context, node Node) error {
	s.mu.Lock()
	m := s.machines[node.InstanceID]
	delete(s.machines, node.InstanceID)
	s.mu.Unlock()
	if m == nil {
		return nil
	}
	<-m.switched
	return node.Cluster.RemoveNode(ctx, node.Name)
}

// RemoveDeadNodes removes the Nodes of terminated instances, as the cloud controller would.
func (s *Sandbox) RemoveDeadNodes(ctx context.Context) error {
	for _, node := range s.Nodes() {
		if s.Account.Instance(node.InstanceID).State != account.Terminated {
			continue
		}
		if err := s.RemoveNode(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

// followInstance stops or starts a kubelet. It does not wait, since the account's events queue
// behind it.
func (s *Sandbox) followInstance(instance account.Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, down := s.machines[instance.ID], instance.State != account.Running || instance.Rebooting
	if m == nil && instance.Replacement && instance.State == account.Pending {
		go s.boot(instance, s.launchSpecs[instance.Group])
	}
	if m == nil || instance.State == account.Pending || m.down == down {
		return
	}
	previous, done := m.switched, make(chan struct{})
	m.down, m.switched = down, done
	switchKubelet := m.Cluster.StartKubelet
	if down {
		switchKubelet = m.Cluster.StopKubelet
	}
	go func() {
		defer close(done)
		<-previous
		s.noteFailure(switchKubelet(s.lifetime, m.Name))
	}()
}

// boot gives an instance that its group has launched a Node, if it still runs after the boot time.
func (s *Sandbox) boot(instance account.Instance, spec NodeSpec) {
	select {
	case <-s.lifetime.Done():
		return
	case <-time.After(s.options.BootTime):
	}
	if s.Account.Instance(instance.ID).WentDown.IsZero() && !s.BrokenImage.Load() {
		spec.Name, spec.NotReady = instance.ID, false
		_, err := s.Join(s.lifetime, instance, spec)
		s.noteFailure(err)
	}
}

// noteFailure keeps an error of work in the background for Close.
func (s *Sandbox) noteFailure(err error) {
	if err != nil && s.lifetime.Err() == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failures = append(s.failures, err)
	}
}
