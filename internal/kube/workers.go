package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

// notWorkers leaves out the Nodes that take no pods from another: a control plane's, and Fargate's, which are each made for one.
const notWorkers = "!node-role.kubernetes.io/control-plane,eks.amazonaws.com/compute-type!=fargate"

// HasSchedulableWorker reports whether any worker is not cordoned. One that is not Ready may be about to be.
func (c *Client) HasSchedulableWorker(ctx context.Context) (found bool, err error) {
	request := func() *rest.Request {
		return c.core.Get().Resource("nodes").Param("fieldSelector", "spec.unschedulable=false").Param("labelSelector", notWorkers)
	}
	_, err = eachPage(ctx, c, request, 1, func(page *corev1.NodeList) bool {
		found = len(page.Items) > 0
		return !found
	})
	return found, err
}

// IsSchedulableWorker is the test of HasSchedulableWorker for a Node that was read.
func (n *Node) IsSchedulableWorker() bool { return !n.Unschedulable && n.IsWorker() }

// IsWorker reports whether the Node takes pods from others, if it is not cordoned.
func (n *Node) IsWorker() bool {
	workers, err := labels.Parse(notWorkers)
	return err == nil && workers.Matches(labels.Set(n.Labels))
}
