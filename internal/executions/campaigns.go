package executions

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
)

// Campaign returns the named campaign. It is handed over as a drain is, so it too may be several executions.
func Campaign(ctx context.Context, aws *cloud.Account, d config.Deployment, name string) (Drain, error) {
	return Read(ctx, aws, cloud.ExecutionARN(config.CampaignName(d.StateMachineARN), name))
}

// Campaigns is List for campaigns.
func Campaigns(ctx context.Context, aws *cloud.Account, d config.Deployment, status string, since, now time.Time) (Drains, error) {
	return List(ctx, aws, config.CampaignName(d.StateMachineARN), status, since, now)
}
