package event

import (
	"errors"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// health leaves out the event's dates: they go stale over the weeks, so the drain asks EC2 instead.
type health struct {
	EventARN    string `json:"eventArn"`
	Service     string `json:"service"`
	Category    string `json:"eventTypeCategory"`
	Status      string `json:"statusCode"`
	EventRegion string `json:"eventRegion"`
	Entities    []struct {
		Value  string `json:"entityValue"`
		Status string `json:"status"`
	} `json:"affectedEntities"`
}

func (h health) requests(at time.Time, region string) ([]drain.Request, error) {
	backupCopy := h.EventRegion != "" && h.EventRegion != region
	if keyword(h.Service) != "ec2" || keyword(h.Category) != "scheduledchange" || keyword(h.Status) == "closed" || backupCopy {
		return nil, nil
	}
	if h.EventARN == "" {
		return nil, errors.New("the Health event has no eventArn")
	}
	var requests []drain.Request
	for _, entity := range h.Entities {
		id := drain.InstanceIn(entity.Value)
		named := slices.ContainsFunc(requests, func(r drain.Request) bool { return r.InstanceID == id })
		if id != "" && !named && keyword(entity.Status) != "resolved" {
			requests = append(requests, drain.Request{
				Trigger: drain.Maintenance, InstanceID: id, Time: at, Detail: drain.Plain(h.EventARN, 400),
			})
		}
	}
	return requests, nil
}
