package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/internal/eviction"
)

// UnusedVolumes returns those of the volumes that none of the pods uses. Working that out from what
// stays needs no memory of what was evicted, or by whom.
func (c *Client) UnusedVolumes(ctx context.Context, volumes []string, pods []eviction.Pod) ([]string, error) {
	for _, pod := range pods {
		// A finished pod has unmounted its volumes, although it still names their claims.
		if pod.Finished || len(volumes) == 0 {
			continue
		}
		inUse, err := c.volumesOf(ctx, pod)
		if err != nil {
			return nil, err
		}
		volumes = slices.DeleteFunc(slices.Clone(volumes), func(name string) bool { return slices.Contains(inUse, name) })
	}
	return volumes, nil
}

// AttachedVolumes returns the names of the PersistentVolumes that are attached to a node, sorted.
// VolumeAttachments have no selector for the node, so this reads all of them, a page at a time.
func (c *Client) AttachedVolumes(ctx context.Context, node string) ([]string, error) {
	if node == "" {
		return nil, errNoName
	}
	var volumes []string
	request := func() *rest.Request { return c.storage.Get().Resource("volumeattachments") }
	_, err := eachPage(ctx, c, request, 2000, func(page *storagev1.VolumeAttachmentList) bool {
		for _, attachment := range page.Items {
			if name := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == node && name != nil {
				volumes = append(volumes, *name)
			}
		}
		return true
	})
	slices.Sort(volumes)
	return volumes, err
}

// volumesOf returns the names of the PersistentVolumes that a pod claims.
func (c *Client) volumesOf(ctx context.Context, pod eviction.Pod) ([]string, error) {
	var volumes []string
	for _, name := range pod.Claims {
		var claim corev1.PersistentVolumeClaim
		err := c.do(ctx, c.core.Get().Namespace(pod.Namespace).Resource("persistentvolumeclaims").Name(name), &claim)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		volumes = append(volumes, claim.Spec.VolumeName)
	}
	return volumes, nil
}
