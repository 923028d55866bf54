package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/internal/kubelet"
)

// What controller-runtime logs, and nobody looking for a fault needs.
var (
	startingUp      = regexp.MustCompile(`.*"msg":"(Starting |healthz check).*\n`)
	reconcileFields = regexp.MustCompile(`,"(controllerGroup|controllerKind|reconcileID)":"[^"]*"|,"[A-Z]\w+":\{"name":"[^"]*"\}|,"namespace":""`)
)

// Report says what someone looking for a fault wants first: Purlin's objects, nodes, pods that do not run, instances,
// refused calls and the end of each replica's log.
func (c *Cluster) Report() string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var report strings.Builder
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&report, "\n== %s (%d) ==\n%s", title, len(lines), strings.Join(lines[max(len(lines)-30, 0):], "\n"))
		}
	}
	for _, kind := range []string{"NodeClass", "NodePool", "NodePolicy", "UserDataPlugin", "NodeClaim", "Decision"} {
		section(kind, c.describeKind(ctx, kind))
	}
	section("Node", c.describeNodes(ctx))
	section("Pods that are not Ready", c.describePods(ctx))

	var instances, calls []string
	for _, i := range c.Cloud.Instances() {
		instances = append(instances, fmt.Sprintf("%s %s %s %s %s %s", i.ID, i.Type, i.Zone, i.CapacityType, i.State, strings.TrimSpace(i.Console)))
	}
	for _, call := range c.Cloud.Calls("*") {
		if call.Error != "" {
			calls = append(calls, fmt.Sprintf("%s %s %s", call.Time.Format("15:04:05.000"), call.Action, call.Error))
		}
	}
	section("Instances", instances)
	section("Failed AWS calls", calls)

	for _, replica := range c.replicas() {
		log := startingUp.ReplaceAllString(replica.Log(), "")
		fmt.Fprintf(&report, "\n== %s ==\n%s", filepath.Base(replica.LogPath), lastLines(reconcileFields.ReplaceAllString(log, ""), 40))
	}
	return report.String()
}

// conditions reads the conditions of any of Purlin's kinds.
func conditions(object any) []metav1.Condition {
	var shape struct {
		Status struct{ Conditions []metav1.Condition }
	}
	data, _ := json.Marshal(object)
	_ = json.Unmarshal(data, &shape)
	return shape.Status.Conditions
}

func (c *Cluster) describeKind(ctx context.Context, kind string) (lines []string) {
	var objects unstructured.UnstructuredList
	objects.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
	_ = c.Client.List(ctx, &objects)
	for _, object := range objects.Items {
		line := object.GetName()
		if object.GetDeletionTimestamp() != nil {
			line += " (deleting)"
		}
		for _, path := range [][]string{{"spec", "summary"}, {"status", "instanceID"}, {"status", "stay", "message"}} {
			if text, _, _ := unstructured.NestedString(object.Object, path...); text != "" {
				line += " " + text
			}
		}
		for _, condition := range conditions(object.Object) {
			if condition.Status != metav1.ConditionTrue {
				line += fmt.Sprintf(" [%s=%s %s]", condition.Type, condition.Status, condition.Message)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func (c *Cluster) describeNodes(ctx context.Context) (lines []string) {
	var nodes corev1.NodeList
	_ = c.Client.List(ctx, &nodes)
	for _, node := range nodes.Items {
		line := fmt.Sprintf("%s %s deleting=%t", node.Name, node.Spec.ProviderID, node.DeletionTimestamp != nil)
		for _, taint := range node.Spec.Taints {
			line += " " + taint.ToString()
		}
		lines = append(lines, line)
	}
	return lines
}

func (c *Cluster) describePods(ctx context.Context) (lines []string) {
	var pods corev1.PodList
	_ = c.Client.List(ctx, &pods)
	for _, pod := range pods.Items {
		if kubelet.Ready(&pod) {
			continue
		}
		line := fmt.Sprintf("%s/%s %s %s %s", pod.Namespace, pod.Name, pod.Status.Phase, pod.Status.Reason, pod.Spec.NodeName)
		for _, condition := range pod.Status.Conditions {
			line += condition.Message
		}
		lines = append(lines, line)
	}
	return lines
}
