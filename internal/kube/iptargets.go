package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/serving"
)

const albTargetType = "alb.ingress.kubernetes.io/target-type"

// Exposed is a Service, and what the cluster tells of the load balancers in front of it.
type Exposed struct {
	serving.Service
	// Bindings are its TargetGroupBindings.
	Bindings []Binding
	// ByIP says that its pods are registered by address.
	ByIP bool
}

// HasLocalBalancer reports whether a balancer sends its requests only to the nodes that have one of its pods.
func (e Exposed) HasLocalBalancer() bool {
	return e.Local && (slices.ContainsFunc(e.Bindings, func(b Binding) bool { return !b.ByIP }) || len(e.Hostnames) > 0 && !e.ByIP)
}

// HasNLB reports whether its balancer is a Network Load Balancer. The host name of any other kind has its region before "elb".
func (e Exposed) HasNLB() bool {
	return asksForNLBByIP(e.Service) || slices.ContainsFunc(e.Hostnames, func(host string) bool {
		return strings.Contains(host, ".elb.") && !strings.Contains(host, ".elb.amazonaws.com")
	})
}

func asksForNLBByIP(s serving.Service) bool {
	return s.Annotations["service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"] == "ip" ||
		s.Annotations["service.beta.kubernetes.io/aws-load-balancer-type"] == "nlb-ip"
}

// exposed returns the Services by namespace. With an error, they have as much as could be read.
func (c *Client) exposed(ctx context.Context, services []serving.Service) (map[string][]Exposed, error) {
	byIP, bindingsOf := map[string]bool{}, map[string][]Binding{} // by Service
	bindings, err := c.Bindings(ctx, "")
	for _, binding := range bindings {
		name := binding.Namespace + "/" + binding.Service
		byIP[name], bindingsOf[name] = byIP[name] || binding.ByIP, append(bindingsOf[name], binding)
	}
	// An operator who may not read bindings may still read Ingresses.
	err = cmp.Or(err, c.ingressesByIP(ctx, byIP))
	exposed := map[string][]Exposed{}
	for _, s := range services {
		annotated := s.Annotations[albTargetType] == "ip" || asksForNLBByIP(s)
		exposed[s.Namespace] = append(exposed[s.Namespace], Exposed{s, bindingsOf[s.String()], byIP[s.String()] || annotated})
	}
	return exposed, err
}

func (c *Client) ingressesByIP(ctx context.Context, named map[string]bool) error {
	type backend struct{ Service struct{ Name string } }
	// The API's own types would be linked into every function.
	var ingresses struct {
		Items []struct {
			Metadata metav1.ObjectMeta
			Spec     struct {
				DefaultBackend backend
				Rules          []struct {
					HTTP struct{ Paths []struct{ Backend backend } }
				}
			}
		}
	}
	err := c.getJSON(ctx, "/apis/networking.k8s.io/v1/ingresses", &ingresses)
	for _, ingress := range ingresses.Items {
		if ingress.Metadata.Annotations[albTargetType] != "ip" {
			continue
		}
		named[ingress.Metadata.Namespace+"/"+ingress.Spec.DefaultBackend.Service.Name] = true
		for _, rule := range ingress.Spec.Rules {
			for _, path := range rule.HTTP.Paths {
				named[ingress.Metadata.Namespace+"/"+path.Backend.Service.Name] = true
			}
		}
	}
	return err
}

// getJSON reads a kind that the scheme lacks. One that the cluster lacks too has no objects.
func (c *Client) getJSON(ctx context.Context, path string, into any) error {
	return c.getJSONWith(ctx, path, nil, into)
}

func (c *Client) getJSONWith(ctx context.Context, path string, query url.Values, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := c.core.Get().AbsPath(path).SetHeader("Accept", "application/json")
	for key := range query {
		request.Param(key, query.Get(key))
	}
	result := request.Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return c.explain(err)
	}
	body, _ := result.Raw() // Its error is the one above.
	return json.Unmarshal(body, into)
}
