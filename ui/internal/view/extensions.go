package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/ui/internal/state"
)

// PolicyRow is one policy.
type PolicyRow struct {
	Name string `json:"name"`
	Hook string `json:"hook,omitempty"`
	Mode string `json:"mode,omitempty"`
	// Generation is the one in force, or 0 when none has compiled.
	Generation int64 `json:"generation"`
	Ready      bool  `json:"ready"`
	// Faults are the compile errors, or else why the policy is not Ready.
	Faults     []string                   `json:"faults,omitempty"`
	Denials    int64                      `json:"denials"`
	Errors     int64                      `json:"errors"`
	LastError  string                     `json:"lastError,omitempty"`
	Violations int64                      `json:"violations"`
	Violators  []v1alpha1.PolicyViolation `json:"violators,omitempty"`
	// Decisions counts those in the history that hold a verdict of the policy.
	Decisions int `json:"decisions"`
}

// Policies lists the policies by name. Those of a plan made offline are known only by their verdicts.
func Policies(s *state.State, paging Paging) List[PolicyRow] {
	mentions := map[string]int{}
	for _, b := range s.Decisions {
		for _, policy := range b.Policies {
			mentions[policy]++
		}
	}
	if s.Offline {
		return paged(slices.Sorted(maps.Keys(mentions)), paging, func(name string) PolicyRow {
			return PolicyRow{Name: name, Ready: true, Decisions: mentions[name]}
		})
	}
	sorted := slices.SortedFunc(slices.Values(s.Policies), func(a, b *v1alpha1.NodePolicy) int { return cmp.Compare(a.Name, b.Name) })
	return paged(sorted, paging, func(policy *v1alpha1.NodePolicy) PolicyRow { return policyRow(policy, mentions[policy.Name]) })
}

func policyRow(policy *v1alpha1.NodePolicy, decisions int) PolicyRow {
	status := &policy.Status
	row := PolicyRow{
		Name: policy.Name, Hook: status.Hook, Mode: policy.Spec.Mode, Decisions: decisions,
		Ready:   meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady),
		Denials: status.Denials, Errors: status.Errors, LastError: status.LastError, Violations: status.Violations, Violators: status.ViolationSamples,
	}
	if status.LastGood != nil {
		row.Generation, row.Mode = status.LastGood.Generation, status.LastGood.Spec.Mode
	}
	row.Mode = cmp.Or(row.Mode, v1alpha1.PolicyModeEnforce)
	for _, fault := range status.CompileErrors {
		if fault.Line > 0 {
			fault.Message = fmt.Sprintf("line %d, column %d: %s", fault.Line, fault.Column, fault.Message)
		}
		row.Faults = append(row.Faults, fault.Message)
	}
	if fault := faultOf(status.Conditions); fault != "" && len(row.Faults) == 0 {
		row.Faults = []string{fault}
	}
	return row
}

// PluginRow is one module: a UserDataPlugin, or one that nodes were launched with, such as a built-in family.
type PluginRow struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Digest string `json:"digest,omitempty"`
	Ready  bool   `json:"ready"`
	Fault  string `json:"fault,omitempty"`
	// Classes name the NodeClasses that run it.
	Classes []string `json:"classes,omitempty"`
	// Nodes counts those whose user data it wrote, at any digest.
	Nodes int `json:"nodes"`
}

// Plugins lists the modules by name.
func Plugins(s *state.State, paging Paging) List[PluginRow] {
	rows := map[string]*PluginRow{}
	for _, plugin := range s.Plugins {
		rows[plugin.Name] = &PluginRow{
			Name: plugin.Name, Source: pluginSource(plugin.Spec), Digest: plugin.Status.Digest,
			Ready: meta.IsStatusConditionTrue(plugin.Status.Conditions, v1alpha1.ConditionReady), Fault: faultOf(plugin.Status.Conditions),
		}
	}
	for _, class := range s.Classes {
		for _, reference := range class.Spec.Plugins {
			if rows[reference.Name] == nil {
				rows[reference.Name] = &PluginRow{Name: reference.Name, Source: "missing", Fault: "A NodeClass names it, but there is no such UserDataPlugin."}
			}
			rows[reference.Name].Classes = append(rows[reference.Name].Classes, class.Name)
		}
	}
	newestFirst := func(a, b *v1alpha1.NodeClaim) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) }
	for _, claim := range slices.SortedFunc(slices.Values(s.Claims), newestFirst) {
		for name, digest := range claim.Status.Plugins {
			if rows[name] == nil {
				rows[name] = &PluginRow{Name: name, Source: "a UserDataPlugin since deleted", Digest: digest, Ready: true}
				if strings.HasPrefix(name, "family/") {
					rows[name].Source = "built in"
				}
			}
			rows[name].Nodes++
			if class := claim.Spec.NodeClass; class != "" && !slices.Contains(rows[name].Classes, class) {
				rows[name].Classes = append(rows[name].Classes, class)
			}
		}
	}
	return paged(slices.Sorted(maps.Keys(rows)), paging, func(name string) PluginRow {
		slices.Sort(rows[name].Classes)
		return *rows[name]
	})
}

func pluginSource(spec v1alpha1.UserDataPluginSpec) string {
	switch {
	case spec.OCI != nil:
		return "OCI " + spec.OCI.Image
	case spec.ConfigMap != nil:
		return "ConfigMap " + spec.ConfigMap.Name
	case spec.File != nil:
		return "file " + spec.File.Path
	}
	return "none"
}
