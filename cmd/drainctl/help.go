package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
)

// examples holds those of each command that has none of its own.
var examples = map[string][]string{
	"drainctl": {"doctor", "plan --all", "drain ip-10-0-1-23.ec2.internal", "list --running"},
	"doctor":   {"doctor", "doctor --stack staging -o json"},
	"selftest": {"selftest", "selftest ip-10-0-1-23.ec2.internal"},
	"roll":     {"roll workers", "roll workers --surge 20% --yes", "roll workers --cancel", "roll system web db --to 7 --rollback"},
	"list":     {"list --failed", "list --running --cluster prod -o wide", "list --node ip-10-0-1-23.ec2.internal --since 7d"},
	"show":     {"show ip-10-0-1-23.ec2.internal", "show --follow i-0123456789abcdef0"},
	"report":   {"report", "report --since 30d -o json"},
	"pause":    {`pause --reason "etcd upgrade"`, `pause --reason "sale" --cluster prod --for 10h`, `pause --reason "failover" --group db`},
	"resume":   {"resume", "resume --cluster prod"},
	"cancel":   {"cancel ip-10-0-1-23.ec2.internal"},
	"restore":  {"restore ip-10-0-1-23.ec2.internal", "restore --zone us-east-1a"},
	"retry":    {"retry ip-10-0-1-23.ec2.internal", "retry --all --since 2h"},
	"release":  {"release ip-10-0-1-23.ec2.internal", "release i-0123456789abcdef0 --yes"},
	"logs":     {"logs --follow", "logs ip-10-0-1-23.ec2.internal"},
	"version":  {"version"},
}

// suggestions holds the words that people bring from kubectl and other tools, by the command that does the job here.
var suggestions = map[string][]string{
	"restore": {"uncordon"}, "cancel": {"uncordon", "stop", "abort"}, "list": {"status", "get", "ls"}, "show": {"status", "describe"},
	"drain": {"cordon", "reboot", "campaign"}, "retry": {"redrive"}, "roll": {"rollout", "refresh"},
}

func addHelp(root *cobra.Command) {
	for _, command := range append(root.Commands(), root) {
		command.SuggestFor = append(command.SuggestFor, suggestions[command.Name()]...)
		if lines := examples[command.Name()]; len(lines) > 0 {
			command.Example = cmp.Or(command.Example, "  drainctl "+strings.Join(lines, "\n  drainctl "))
		}
	}
}

// inOneLine turns cobra's message, which lists its suggestions one to a line, into a sentence.
func inOneLine(message string) string {
	message, suggested, suggests := strings.Cut(message, "Did you mean this?")
	message = strings.Join(strings.Fields(message), " ")
	if !suggests {
		return message
	}
	return message + ": did you mean `drainctl " + strings.Join(strings.Fields(suggested), "` or `drainctl ") + "`?"
}
