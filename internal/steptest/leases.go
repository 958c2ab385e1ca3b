package steptest

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// CallsAreBookedFor has other drains take so much of the allowance of load balancer calls.
func (w *World) CallsAreBookedFor(span time.Duration) {
	w.t.Helper()
	w.admin(http.MethodPost, leasesPath, object{
		"metadata": object{"name": leaseName("balancer-calls")}, "spec": object{"renewTime": metav1.NewMicroTime(w.Clock.Now().Add(span))},
	}, nil)
}
