// Bootstrap is the one program that every Lambda function runs. The function's handler names its folder
// under functions/, and its role decides what it may do.
package main

import (
	"log"
	"os"

	"github.com/nodedrainer/node-drainer/functions/announce"
	"github.com/nodedrainer/node-drainer/functions/attention"
	"github.com/nodedrainer/node-drainer/functions/campaign"
	"github.com/nodedrainer/node-drainer/functions/campaignaction"
	"github.com/nodedrainer/node-drainer/functions/checkelb"
	"github.com/nodedrainer/node-drainer/functions/checkpods"
	"github.com/nodedrainer/node-drainer/functions/checkvolumes"
	"github.com/nodedrainer/node-drainer/functions/checkworkloads"
	"github.com/nodedrainer/node-drainer/functions/complete"
	"github.com/nodedrainer/node-drainer/functions/cordon"
	"github.com/nodedrainer/node-drainer/functions/deletenode"
	"github.com/nodedrainer/node-drainer/functions/deregister"
	"github.com/nodedrainer/node-drainer/functions/dispatch"
	"github.com/nodedrainer/node-drainer/functions/doctor"
	"github.com/nodedrainer/node-drainer/functions/evict"
	"github.com/nodedrainer/node-drainer/functions/launchcheck"
	"github.com/nodedrainer/node-drainer/functions/launchcomplete"
	"github.com/nodedrainer/node-drainer/functions/notify"
	"github.com/nodedrainer/node-drainer/functions/observe"
	"github.com/nodedrainer/node-drainer/functions/refresh"
	"github.com/nodedrainer/node-drainer/functions/resolve"
	"github.com/nodedrainer/node-drainer/functions/restore"
	"github.com/nodedrainer/node-drainer/functions/settings"
	"github.com/nodedrainer/node-drainer/functions/setup"
	"github.com/nodedrainer/node-drainer/functions/sweep"
	"github.com/nodedrainer/node-drainer/functions/taketurn"
	"github.com/nodedrainer/node-drainer/functions/userstep"
	"github.com/nodedrainer/node-drainer/functions/verify"
)

var handlers = map[string]func(){
	"announce":       announce.Serve,
	"attention":      attention.Serve,
	"campaign":       campaign.Serve,
	"campaignaction": campaignaction.Serve,
	"checkelb":       checkelb.Serve,
	"checkpods":      checkpods.Serve,
	"checkvolumes":   checkvolumes.Serve,
	"checkworkloads": checkworkloads.Serve,
	"complete":       complete.Serve,
	"cordon":         cordon.Serve,
	"deletenode":     deletenode.Serve,
	"deregister":     deregister.Serve,
	"dispatch":       dispatch.Serve,
	"doctor":         doctor.Serve,
	"evict":          evict.Serve,
	"launchcheck":    launchcheck.Serve,
	"launchcomplete": launchcomplete.Serve,
	"notify":         notify.Serve,
	"observe":        observe.Serve,
	"refresh":        refresh.Serve,
	"resolve":        resolve.Serve,
	"restore":        restore.Serve,
	"settings":       settings.Serve,
	"setup":          setup.Serve,
	"sweep":          sweep.Serve,
	"taketurn":       taketurn.Serve,
	"userstep":       userstep.Serve,
	"verify":         verify.Serve,
}

func main() {
	name := os.Getenv("_HANDLER")
	serve, known := handlers[name]
	if !known {
		log.Fatalf("the handler %q names none of node-drainer's functions: deploy the stack again", name)
	}
	serve()
}
