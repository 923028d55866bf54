package main

import (
	"context"
	_ "embed"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/internal/harness"
)

//go:embed stage.yaml
var stage string

// webhookManifest is the chart's, with a loopback address in place of the Service.
const webhookManifest = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: purlin}
webhooks:
  - name: pods.purlin.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    clientConfig: {url: "https://%s/pods"}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
`

// setStage applies the classes, pools and policies, and waits until they are ready.
func (d *demo) setStage(ctx context.Context) error {
	manifests := stage
	for _, name := range []string{"no-spot-for-stateful", "gpus-by-namespace"} {
		policy, err := os.ReadFile(filepath.Join(d.root, "policies", "library", name+".yaml"))
		if err != nil {
			return err
		}
		manifests += "\n---\n" + string(policy)
	}
	if err := d.ApplyYAML(ctx, manifests); err != nil {
		return err
	}
	if err := d.Client.Create(ctx, harness.DaemonSet("log-agent", "100m", "128Mi")); err != nil {
		return err
	}
	return d.await(ctx, func() error {
		var pools v1alpha1.NodePoolList
		if err := d.Client.List(ctx, &pools); err != nil {
			return err
		}
		for _, pool := range pools.Items {
			if err := harness.HasReady(&pool, metav1.ConditionTrue, ""); err != nil {
				return err
			}
		}
		return nil
	})
}
