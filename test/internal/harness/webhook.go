package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/internal/tools"
)

// Webhook registers the webhook of the replica with that --webhook-address. Unlike the chart's it has no selectors,
// so it is Purlin that must skip system pods, and it waits as long as the API server allows, for a loaded machine.
func Webhook(address string) *registrationv1.MutatingWebhookConfiguration {
	return &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "purlin"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "pods.purlin.dev", AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(30)),
			FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{URL: new("https://" + address + "/pods")},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}
}

// Constrained returns nil once the webhook would write into the pod. It creates nothing.
func (c *Cluster) Constrained(ctx context.Context, pod *corev1.Pod) error {
	pod = pod.DeepCopy()
	if err := c.Client.Create(ctx, pod, client.DryRunAll); err != nil {
		return err
	}
	if v1alpha1.AdmissionOf(pod) == nil {
		return errors.New("the pod is admitted unchanged")
	}
	return nil
}

// LibraryPolicy reads a manifest from policies/library.
func LibraryPolicy(name string) (*v1alpha1.NodePolicy, error) {
	root, err := tools.Root()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(root, "policies", "library", name+".yaml"))
	if err != nil {
		return nil, err
	}
	policy := new(v1alpha1.NodePolicy)
	if err := yaml.UnmarshalStrict(text, policy); err != nil {
		return nil, fmt.Errorf("reading the library's %s: %w", name, err)
	}
	return policy, nil
}
