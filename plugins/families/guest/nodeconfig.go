package main

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"purlin.dev/purlin/plugins/sdk"
)

const maxUnpacked = 512 << 10

// nodeConfigReader finds what the user's NodeConfig parts add to the node.
type nodeConfigReader struct {
	*merge
	ours nodeConfig
	// fromFlags waits for the last part, because a flag beats the config of any part.
	fromFlags []func()
}

// read gives one part for each document, as nodeadm reads only the first of a part. A document
// stays as it was written, unless it has a flag that would beat Purlin's config.
func (r *nodeConfigReader) read(part sdk.Part) ([]sdk.Part, error) {
	unpacked := part
	unpacked.Body = unpack(part.Body)
	var documents []sdk.Part
	anyChanged := false
	for decoder := yaml.NewDecoder(bytes.NewReader(inPlace(unpacked))); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("userData: the NodeConfig is not valid: %w", err)
		}
		if document.Content[0].Tag == "!!null" {
			anyChanged = anyChanged || len(documents) == 0
			continue
		}
		body, changed, err := r.readDocument(&document)
		if err != nil {
			return nil, fmt.Errorf("userData: the NodeConfig at line %d: %w", document.Content[0].Line, err)
		}
		anyChanged = anyChanged || changed
		documents = append(documents, sdk.Part{Type: sdk.NodeConfig, Body: body})
	}
	if len(documents) == 1 && !anyChanged {
		return []sdk.Part{part}, nil
	}
	return documents, nil
}

// unpack undoes the base64 and gzip that nodeadm accepts around a NodeConfig.
func unpack(body string) string {
	if data, err := base64.StdEncoding.DecodeString(body); err == nil {
		body = string(data)
	}
	if packed, err := gzip.NewReader(strings.NewReader(body)); err == nil {
		if data, err := io.ReadAll(io.LimitReader(packed, maxUnpacked)); err == nil && len(data) < maxUnpacked {
			body = string(data)
		}
	}
	return body
}

func (r *nodeConfigReader) readDocument(document *yaml.Node) (body string, changed bool, err error) {
	var theirs nodeConfig
	if err := document.Decode(&theirs); err != nil {
		return "", false, err
	}
	if theirs.APIVersion != nodeConfigVersion || theirs.Kind != "NodeConfig" {
		return "", false, fmt.Errorf("nodeadm needs apiVersion: %s and kind: NodeConfig, not %q and %q", nodeConfigVersion, theirs.APIVersion, theirs.Kind)
	}
	spec := theirs.Spec
	for _, key := range slices.Sorted(maps.Keys(r.ours.Spec.Cluster)) {
		r.override("spec.cluster."+key, spec.Cluster[key], r.ours.Spec.Cluster[key], cureCluster)
	}
	if ours := r.ours.Spec.Instance.LocalStorage["strategy"]; ours != nil {
		r.override("spec.instance.localStorage.strategy", spec.Instance.LocalStorage["strategy"], ours, "remove it, or the class's instanceStorePolicy")
	}
	if ours := r.node.Kubelet["maxPods"]; ours != nil && spec.Kubelet.MaxPodsExpression != "" {
		r.override("spec.kubelet.maxPodsExpression", spec.Kubelet.MaxPodsExpression, ours, "set podNetworking or kubelet.maxPods")
	}
	if err := r.readConfig(plain(spec.Kubelet.Config).(map[string]any)); err != nil {
		return "", false, fmt.Errorf("spec.kubelet.config: %w", err)
	}
	kept, changed, err := r.readFlags(spec.Kubelet.Flags)
	if err != nil {
		return "", false, err
	}
	if !changed {
		body, err = encodeYAML(document)
		return body, false, err
	}
	var whole map[string]any // Decoding resolves anchors, through which an edit could reach too far.
	if err := document.Decode(&whole); err != nil {
		return "", false, err
	}
	wholeSpec, _ := whole["spec"].(map[string]any)
	kubelet, ok := wholeSpec["kubelet"].(map[string]any)
	if !ok {
		return "", false, errors.New("the keys of spec and spec.kubelet must be strings")
	}
	kubelet["flags"] = kept
	body, err = encodeYAML(whole)
	return body, true, err
}

func (r *nodeConfigReader) readConfig(config map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		value := config[name]
		f, known := fieldNamed(name)
		switch {
		case value == nil:
		case name == taintsField:
			if err := r.readTaints(value); err != nil {
				return err
			}
		case known:
			if err := f.check(value); err != nil {
				return err
			}
			fallthrough
		case r.node.Kubelet[name] != nil:
			r.addKubelet(name, "spec.kubelet.config."+name, value)
		}
	}
	return nil
}

func (r *nodeConfigReader) readTaints(value any) error {
	items, ok := value.([]any)
	for _, item := range items {
		entry, _ := item.(map[string]any)
		key, _ := entry["key"].(string)
		effect, _ := entry["effect"].(string)
		text, isText := entry["value"].(string)
		if ok = ok && entry != nil && (isText || entry["value"] == nil); !ok {
			break
		}
		taint, err := parseTaint(sdk.Taint{Key: key, Value: text, Effect: effect}.String())
		if err != nil {
			return err
		}
		r.addTaint(taint)
	}
	if !ok {
		return fmt.Errorf("%s must be a list of key, value and effect, each a string", taintsField)
	}
	return nil
}

// readFlags gives the flags that may stay. What the others set moves into Purlin's NodeConfig.
func (r *nodeConfigReader) readFlags(entries []string) (kept []string, changed bool, err error) {
	kept = []string{}
	for _, f := range parseFlags(entries) {
		keep, err := r.readFlag(f)
		if err != nil {
			return nil, false, fmt.Errorf("spec.kubelet.flags: --%s: %w", f.name, err)
		}
		if changed = changed || !keep; keep {
			kept = append(kept, strings.Join(f.words, " "))
		}
	}
	return kept, changed, nil
}

func (r *nodeConfigReader) readFlag(f flag) (keep bool, err error) {
	switch known, isField := fieldOfFlag(f.name); {
	case f.name == labelsFlag:
		keep = true
		for _, pair := range commaList(f.value) {
			key, value, _ := strings.Cut(pair, "=")
			r.addLabel(key, value)
			keep = keep && sdk.KubeletAcceptsLabel(key)
		}
		return keep, nil
	case f.name == taintsFlag:
		for _, item := range commaList(f.value) {
			taint, err := parseTaint(item)
			if err != nil {
				return false, err
			}
			r.addTaint(taint)
		}
		return false, nil
	case isField:
		value, err := known.parse(f.value)
		r.fromFlags = append(r.fromFlags, func() { r.addKubelet(known.name, "--"+f.name, value) })
		return r.node.Kubelet[known.name] == nil, err
	}
	return true, nil
}

func (r *nodeConfigReader) finish() {
	for _, add := range r.fromFlags {
		add()
	}
}
