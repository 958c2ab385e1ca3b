package lambdaenv

import (
	"encoding/json"
	"os"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
)

// Measure writes metrics to the log in CloudWatch's embedded format, for the stack and for the cluster. Each
// combination of dimensions is billed, so the trigger is there only for log queries.
func (e *Env) Measure(d *drain.Document, values map[config.Metric]float64) {
	line := map[string]any{"Stack": e.Deployment.Name, "cluster": d.Cluster, "trigger": d.Request.Trigger, "instance": d.Instance.ID}
	dimensions := [][]string{{"Stack"}}
	if d.Cluster != "" {
		line["Cluster"], dimensions = d.Cluster, append(dimensions, []string{"Stack", "Cluster"})
	}
	var metrics []map[string]any
	for metric, value := range values {
		line[string(metric)] = value
		metrics = append(metrics, map[string]any{"Name": metric, "Unit": metric.Unit()})
	}
	line["_aws"] = map[string]any{
		"Timestamp":         e.Now().UnixMilli(),
		"CloudWatchMetrics": []any{map[string]any{"Namespace": config.MetricNamespace, "Dimensions": dimensions, "Metrics": metrics}},
	}
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		e.Log.Warn("cannot write metrics", "error", err)
	}
}
