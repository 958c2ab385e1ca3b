package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/pause"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

const (
	stackLabel        = "node-drainer/stack"
	queueAnnotation   = "node-drainer/queue"
	noticesAnnotation = "node-drainer/notices"
	listingAnnotation = "node-drainer/balancers"
	reachAnnotation   = "node-drainer/reach"
	reachLease        = "parameter-store"
)

// ErrContended says that other drains kept writing a Lease first.
var ErrContended = errors.New("too many drains are writing the same Lease")

// Leases is what the drains of one stack share in one cluster: the queue for slots, notices of evictions, the pace of
// balancer calls, and whether the pause switch can be reached.
type Leases struct {
	client *Client
	stack  string
	now    func() time.Time
}

// Leases returns those of the named stack.
func (c *Client) Leases(stack string, now func() time.Time) Leases {
	// The hash keeps apart stacks whose names differ only in case, which a Lease's name cannot show.
	return Leases{c, fmt.Sprintf("%s-%.3x", strings.ToLower(stack), sha256.Sum256([]byte(stack))), now}
}

// EditQueue applies an edit to the queue for slots. The edit may be called several times, and
// returns false if there is nothing to write.
func (l Leases) EditQueue(ctx context.Context, edit func(queue.Queue) (queue.Queue, bool)) error {
	return l.edit(ctx, "queue", func(lease *coordinationv1.Lease) bool {
		var stored queue.Queue
		// A queue that someone has garbled is filled again by the drains' next steps.
		if json.Unmarshal([]byte(lease.Annotations[queueAnnotation]), &stored) != nil {
			stored = nil
		}
		edited, changed := edit(stored.Live(l.now()))
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, queueAnnotation, encode(edited))
		return changed
	})
}

// EditNotices is EditQueue for the notices of evictions.
func (l Leases) EditNotices(ctx context.Context, edit func(queue.Notices) bool) error {
	return l.edit(ctx, "notices", func(lease *coordinationv1.Lease) bool {
		var notices queue.Notices
		if json.Unmarshal([]byte(lease.Annotations[noticesAnnotation]), &notices) != nil || notices == nil {
			notices = queue.Notices{}
		}
		notices.Expire(l.now())
		changed := edit(notices)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, noticesAnnotation, encode(notices))
		return changed
	})
}

// EditAllowance is EditQueue for the allowance of balancer calls.
func (l Leases) EditAllowance(ctx context.Context, edit func(*balancing.Allowance) bool) error {
	return l.edit(ctx, "balancer-calls", func(lease *coordinationv1.Lease) bool {
		var allowance balancing.Allowance
		if lease.Spec.RenewTime != nil {
			allowance = balancing.Stored(lease.Spec.RenewTime.Time, l.now())
		}
		if json.Unmarshal([]byte(lease.Annotations[listingAnnotation]), &allowance.Listing) != nil {
			allowance.Listing = balancing.Listing{}
		}
		changed := edit(&allowance)
		lease.Spec.RenewTime = new(metav1.NewMicroTime(allowance.BookedUntil))
		if !allowance.Listing.At.IsZero() {
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, listingAnnotation, encode(allowance.Listing))
		}
		return changed
	})
}

// Reach returns what is known of the way to Parameter Store. A garbled record counts as none.
func (l Leases) Reach(ctx context.Context) (reach pause.Reach, err error) {
	lease, err := l.get(ctx, l.stack+"-"+reachLease)
	if err != nil || json.Unmarshal([]byte(lease.Annotations[reachAnnotation]), &reach) != nil {
		return pause.Reach{}, err
	}
	return reach, nil
}

// SetReach replaces that record.
func (l Leases) SetReach(ctx context.Context, reach pause.Reach) error {
	return l.edit(ctx, reachLease, func(lease *coordinationv1.Lease) bool {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, reachAnnotation, encode(reach))
		return true
	})
}

// edit reads a Lease, changes it and writes it back, again and again while other drains are quicker.
func (l Leases) edit(ctx context.Context, name string, change func(*coordinationv1.Lease) bool) error {
	// Without the jitter, the losers of a race would all race again, and again all but one would lose.
	backoff := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.7, Jitter: 3, Steps: maxConflicts}
	err := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		lease, err := l.get(ctx, l.stack+"-"+name)
		if err != nil || !change(lease) {
			return true, err
		}
		return l.put(ctx, lease)
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return ErrContended
	}
	return err
}

func (l Leases) get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	err := l.client.do(ctx, l.client.coordination.Get().Namespace(config.KubernetesGroup).Resource("leases").Name(name), &lease)
	if apierrors.IsNotFound(err) {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{stackLabel: l.stack}}}, nil
	}
	return &lease, err
}

// put reports false, and no error, if another drain wrote the Lease first.
func (l Leases) put(ctx context.Context, lease *coordinationv1.Lease) (bool, error) {
	request := l.client.coordination.Post()
	if lease.ResourceVersion != "" {
		request = l.client.coordination.Put().Name(lease.Name)
	}
	err := l.client.do(ctx, request.Namespace(config.KubernetesGroup).Resource("leases").Body(lease), nil)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return false, nil
	}
	return err == nil, err
}
