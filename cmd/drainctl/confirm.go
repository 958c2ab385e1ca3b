package main

import (
	"bufio"
	"context"
	"os"
	"strings"

	"golang.org/x/term"
)

// confirm takes only a yes for one.
func (c *cli) confirm(ctx context.Context, question string) error {
	c.messages.write("\n")
	c.messages.line("%s Type yes to go on.", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // The end of the input is a no.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
		return badNews("nothing was started: answer yes, or pass --yes")
	}
}

// confirmWithPlan asks only a person, so that scripts go on as they always have. A plan that cannot be
// made is no reason to refuse: the cluster may be what is broken.
func (c *cli) confirmWithPlan(ctx context.Context, s *stack, instanceID, question string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) || c.format == asJSON {
		return nil
	}
	var plan nodePlan
	k, err := c.openCluster()
	if err == nil {
		plan, err = c.planOne(ctx, k, s, instanceID)
	}
	if err == nil {
		c.out.nodePlan(plan, k.context)
	} else {
		c.messages.line("there is no plan to show: %v", err)
	}
	return c.confirm(ctx, question)
}
