package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/step"
)

// listCalls is what it takes to list classic balancers and one page of target groups.
const listCalls = 2

// candidate is a balancer that may hold the instance.
type candidate struct {
	id balancing.ID
	// named says that the settings or the instance's group name it, so its tags do not matter.
	named bool
}

// discovery asks each candidate once, in the order of their keys, and keeps its place in the
// document. No AWS call finds the balancers that hold an instance.
type discovery struct {
	*nodestep.Run
	balancers cloud.Balancers
	pacer     *nodestep.Pacer
	tags      map[balancing.ID]map[string]string
}

func leaveAll(ctx context.Context, run *nodestep.Run) error {
	d := run.Doc
	s := &discovery{Run: run, tags: map[balancing.ID]map[string]string{}}
	s.balancers, s.pacer = run.Balancers(listCalls + d.Balancers.Unasked)
	from := d.Balancers.Cursor
	err := s.askAll(ctx)
	dueAt, putOff := run.PutOff(err)
	switch {
	case err == nil:
		d.Deregistered(step.Now())
		run.Tell(ctx, "Deregistered", false)
	case putOff:
		d.Balancers.DueAt = dueAt
		d.Summary = fmt.Sprintf("looking for the instance in load balancers, at the pace that AWS allows: %d still to ask", d.Balancers.Unasked)
	case d.Balancers.Cursor != from:
		// A step that got somewhere does not count against the drain's patience.
		d.Balancers.DueAt, d.Summary = step.Now(), "looking for the instance in load balancers: "+failure.Of(cloud.Explain(err)).What
	default:
		return err
	}
	return nil
}

func (s *discovery) askAll(ctx context.Context) error {
	progress := &s.Doc.Balancers
	candidates, err := s.candidates(ctx)
	if err != nil {
		// Book more next time, or a long list would never be read to its end.
		progress.Unasked = max(progress.Unasked, 2*listCalls)
		return err
	}
	for i, next := range candidates {
		progress.Unasked = len(candidates) - i
		err := s.ask(ctx, next, candidates[i:])
		if errors.Is(err, cloud.ErrNoBalancer) && next.named {
			s.Doc.Note("there is no load balancer or target group " + next.id.Name())
		} else if err != nil && !errors.Is(err, cloud.ErrNoBalancer) {
			return err
		}
		progress.Cursor = next.id.Key()
	}
	return nil
}

// candidates returns those after the cursor. An involuntary drain has no time to search.
func (s *discovery) candidates(ctx context.Context) ([]candidate, error) {
	group, err := s.AWS.Group(ctx, s.Doc.Instance.Group)
	if err != nil {
		return nil, err
	}
	named := group.Balancers
	for _, name := range s.LoadBalancers.TargetGroups {
		named = append(named, balancing.TargetGroupID(name))
	}
	for _, name := range s.LoadBalancers.Classic {
		named = append(named, balancing.ClassicID(name))
	}
	var listed []balancing.ID
	if s.LoadBalancers.Search && !s.Doc.Request.Involuntary() {
		if listed, err = s.balancers.InVPC(ctx, s.Doc.Instance.VPC); err != nil {
			return nil, err
		}
	}
	byKey := map[string]candidate{}
	for i, id := range slices.Concat(named, listed) {
		known := byKey[id.Key()]
		if !known.id.Complete() {
			known.id = id
		}
		byKey[id.Key()] = candidate{known.id, known.named || i < len(named)}
	}
	var candidates []candidate
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if key > s.Doc.Balancers.Cursor {
			candidates = append(candidates, byKey[key])
		}
	}
	return candidates, nil
}

func (s *discovery) ask(ctx context.Context, next candidate, ahead []candidate) error {
	if !next.named {
		if err := s.readTags(ctx, ahead); err != nil || !ownership.BalancerOf(s.Doc.Cluster, s.tags[next.id]) {
			return err
		}
	}
	id, err := s.balancers.Completed(ctx, next.id)
	if err != nil {
		return err
	}
	balancer := drain.Balancer{ID: id}
	draining, err := s.Leave(ctx, s.balancers, &balancer)
	if draining {
		s.Doc.Balancers.Track(balancer)
	}
	return err
}

// readTags makes sure that the first candidate's tags are known, and reads those after it along.
func (s *discovery) readTags(ctx context.Context, ahead []candidate) error {
	first := ahead[0].id
	if s.tags[first] != nil {
		return nil
	}
	var ids []balancing.ID
	for _, next := range ahead {
		if !next.named && next.id.Classic() == first.Classic() && len(ids) < cloud.TagsPerCall {
			ids = append(ids, next.id)
		}
	}
	// Most may be other clusters', so no more calls are booked for them before their tags are known.
	s.pacer.Expect = 1
	tags, err := s.balancers.Tags(ctx, ids)
	if errors.Is(err, cloud.ErrNoBalancer) && len(ids) > 1 {
		tags, err = s.balancers.Tags(ctx, ids[:1])
	}
	maps.Copy(s.tags, tags)
	s.pacer.Expect = 0
	for _, set := range tags {
		if ownership.BalancerOf(s.Doc.Cluster, set) {
			s.pacer.Expect++
		}
	}
	return err
}
