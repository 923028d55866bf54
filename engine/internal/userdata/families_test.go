package userdata

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"

	"purlin.dev/purlin/plugins/sdk"
)

func TestControllerRendersAlikeBeforeAndAfterCompiling(t *testing.T) {
	families := newTieredFamilies()
	request, err := firstRequest(input("AL2023", "#!/bin/sh\necho é"))
	if err != nil {
		t.Fatal(err)
	}
	before, err := families.Run(t.Context(), request)
	interpreter, loadErr := families.interpreter()
	if err != nil || loadErr != nil || before.UserData == "" {
		t.Fatal(before, err, loadErr)
	}
	if _, err := interpreter.Run(t.Context(), request); err != nil {
		t.Errorf("the interpreter does not serve: %v", err)
	}
	families.compile()
	if after, err := families.Run(t.Context(), request); err != nil || after.UserData != before.UserData {
		t.Errorf("got %+v and %v, want %+v", after, err, before)
	}
	if _, err := interpreter.Run(t.Context(), request); err == nil {
		t.Error("the interpreter's process still runs")
	}
}

type counted struct {
	runner
	runs int
}

func (c *counted) Run(ctx context.Context, req sdk.Request) (sdk.Response, error) {
	c.runs++
	return c.runner.Run(ctx, req)
}

func TestDeclaredAgreesWithRenderAndAsksTheFamilyOnceForAllSizes(t *testing.T) {
	quick, full := NewRenderer(Options{OneOff: true}), NewRenderer(Options{OneOff: true})
	family := &counted{runner: quick.families}
	quick.families = family
	in := input("Bottlerocket", "[settings.kubernetes]\nmax-pods = 29\nkube-reserved = {cpu = '1', ephemeral-storage = '2Gi'}")
	for _, step := range []struct {
		edit func()
		runs int
	}{
		{func() {}, 1},
		{func() { in.Node.Kubelet.MaxPods, in.Node.Kubelet.KubeReserved["cpu"] = new(int32(58)), "80m" }, 1},
		{func() { in.Node.Kubelet.KubeReserved["ephemeral-storage"] = "1Gi" }, 2},
	} {
		step.edit()
		got, err := quick.Declared(t.Context(), in)
		if diff := cmp.Diff(mustRender(t, full, in).Declared, got); err != nil || diff != "" || family.runs != step.runs {
			t.Errorf("got %v after %d runs, want %d runs\n%s", err, family.runs, step.runs, diff)
		}
	}
}
