package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/internal/eviction"
)

// Survey is one reading of pods and budgets, for foreseeing drains. Unlike a View, it is not kept fresh.
type Survey struct {
	Pods    map[string][]eviction.Pod // by node
	Budgets []eviction.Budget
}

// SurveyNode reads the pods of one node, and every budget.
func (c *Client) SurveyNode(ctx context.Context, node string) (Survey, error) {
	if node == "" {
		return Survey{}, errNoName
	}
	return c.survey(ctx, fields.OneTermEqualSelector("spec.nodeName", node))
}

// SurveyCluster reads the pods of every node and every budget, each in one list.
func (c *Client) SurveyCluster(ctx context.Context) (Survey, error) {
	return c.survey(ctx, fields.OneTermNotEqualSelector("spec.nodeName", ""))
}

func (c *Client) survey(ctx context.Context, selector fields.Selector) (Survey, error) {
	survey := Survey{Pods: map[string][]eviction.Pod{}}
	pods := func() *rest.Request { return c.core.Get().Resource("pods").Param("fieldSelector", selector.String()) }
	_, err := eachPage(ctx, c, pods, listPage, func(page *corev1.PodList) bool {
		for i := range page.Items {
			node := page.Items[i].Spec.NodeName
			survey.Pods[node] = append(survey.Pods[node], podOf(&page.Items[i]))
		}
		return true
	})
	if err != nil {
		return Survey{}, err
	}
	budgets := func() *rest.Request { return c.policy.Get().Resource("poddisruptionbudgets") }
	_, err = eachPage(ctx, c, budgets, listPage, func(page *policyv1.PodDisruptionBudgetList) bool {
		for i := range page.Items {
			survey.Budgets = append(survey.Budgets, budgetOf(&page.Items[i]))
		}
		return true
	})
	return survey, err
}
