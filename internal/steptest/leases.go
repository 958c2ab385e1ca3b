package steptest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

func leaseName(kind string) string {
	return fmt.Sprintf("%s-%.3x-%s", Stack, sha256.Sum256([]byte(Stack)), kind)
}

// SetQueue replaces the queue for slots.
func (w *World) SetQueue(entries ...queue.Entry) {
	w.t.Helper()
	w.admin(http.MethodDelete, leasesPath, nil, nil)
	w.admin(http.MethodPost, leasesPath, object{"metadata": object{
		"name": leaseName("queue"), "annotations": object{"node-drainer/queue": string(w.JSON(entries))},
	}}, nil)
}

// Queue returns the queue for slots, and the version of its Lease.
func (w *World) Queue() (q queue.Queue, version string) {
	w.t.Helper()
	var lease metav1.PartialObjectMetadata
	w.admin(http.MethodGet, leasesPath+"/"+leaseName("queue"), nil, &lease)
	w.must(json.Unmarshal([]byte(lease.Annotations["node-drainer/queue"]), &q))
	return q, lease.ResourceVersion
}

// CallsAreBookedFor has other drains take so much of the allowance of load balancer calls.
func (w *World) CallsAreBookedFor(span time.Duration) {
	w.t.Helper()
	w.admin(http.MethodDelete, leasesPath, nil, nil)
	w.admin(http.MethodPost, leasesPath, object{
		"metadata": object{"name": leaseName("balancer-calls")}, "spec": object{"renewTime": metav1.NewMicroTime(w.Clock.Now().Add(span))},
	}, nil)
}

// Listed has another drain share a list, so long ago, that has none of the VPC's balancers. Calls are booked for the given span.
func (w *World) Listed(ago, booked time.Duration) {
	w.t.Helper()
	listing := balancing.Listing{VPC: vpc, At: w.Clock.Now().Add(-ago)}
	w.admin(http.MethodPost, leasesPath, object{"metadata": object{
		"name": leaseName("balancer-calls"), "annotations": object{"node-drainer/balancers": string(w.JSON(listing))},
	}, "spec": object{"renewTime": metav1.NewMicroTime(w.Clock.Now().Add(booked))}}, nil)
}

// NoticeGiven has the drain of another node say that it is about to take a pod.
func (w *World) NoticeGiven(node, name string) {
	w.t.Helper()
	pod, _ := w.Pod(name)
	notices := queue.Notices{}
	notices.Give(node, string(pod.UID), w.Clock.Now())
	w.admin(http.MethodPost, leasesPath, object{"metadata": object{
		"name": leaseName("notices"), "annotations": object{"node-drainer/notices": string(w.JSON(notices))},
	}}, nil)
}

// HasNotice reports whether the drain of a pod's node has said that it is about to take it.
func (w *World) HasNotice(name string) bool {
	w.t.Helper()
	var lease metav1.PartialObjectMetadata
	var notices queue.Notices
	w.admin(http.MethodGet, leasesPath+"/"+leaseName("notices"), nil, &lease)
	w.must(json.Unmarshal([]byte(lease.Annotations["node-drainer/notices"]), &notices))
	pod, _ := w.Pod(name)
	return notices.Has(pod.Spec.NodeName, string(pod.UID))
}
