package sdk

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"slices"
	"strings"
	"unicode/utf8"
)

// The media types of the parts that Linux images act on.
const (
	ShellScript = "text/x-shellscript"
	CloudConfig = "text/cloud-config"
	NodeConfig  = "application/node.eks.aws"
)

const maxNesting = 16

// Part is one document of Linux user data.
type Part struct {
	// Type is a media type without parameters, or empty for text of no known kind.
	Type string
	// Headers holds the other header lines, such as Content-Disposition and Merge-Type.
	Headers []string
	// Body is free of any transfer encoding.
	Body string
	// Line is where the body began in the text that Split read.
	Line int
}

// Append adds documents (scripts, cloud-config, NodeConfig or archives of them) to Linux user data.
func Append(userData string, documents ...string) (string, error) {
	var all []Part
	for _, text := range append([]string{userData}, documents...) {
		parts, err := Split(text)
		if err != nil {
			return "", err
		}
		all = append(all, parts...)
	}
	return Join(all), nil
}

// Split reads Linux user data as a flat list of parts. Text that is no MIME archive is one part,
// typed by how it begins. Line ends become LF.
//
// It is stricter than mime/multipart, and names the line at fault, because images skip a
// malformed part in silence.
func Split(userData string) ([]Part, error) {
	return splitText(userData, 1, 0)
}

func splitText(text string, line, depth int) ([]Part, error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
	start := strings.TrimLeft(text, " \t\n")
	if start == "" {
		return nil, nil
	}
	if hasPrefixFold(start, "MIME-Version:") || hasPrefixFold(start, "Content-") || hasPrefixFold(start, "From nobody ") {
		line += strings.Count(text[:len(text)-len(start)], "\n")
		lines := strings.Split(start, "\n")
		if hasPrefixFold(start, "From ") { // Python's email package writes this line first.
			lines, line = lines[1:], line+1
		}
		return splitEntity(lines, line, depth)
	}
	if strings.HasPrefix(start, "#") { // "#!" counts only as the first two bytes.
		line += strings.Count(text[:len(text)-len(start)], "\n")
		text = start
	}
	return []Part{{Type: guessType(text), Body: text, Line: line}}, nil
}

func guessType(text string) string {
	for _, known := range [][2]string{
		{"#!", ShellScript},
		{"#cloud-config-archive", "text/cloud-config-archive"},
		{"#cloud-config-jsonp", "text/cloud-config-jsonp"},
		{"#cloud-config", CloudConfig},
		{"#cloud-boothook", "text/cloud-boothook"},
		{"#include-once", "text/x-include-once-url"},
		{"#include", "text/x-include-url"},
		{"#part-handler", "text/part-handler"},
		{"## template: jinja", "text/jinja2"},
	} {
		if hasPrefixFold(text, known[0]) {
			return known[1]
		}
	}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line == "---" || line[0] == '#' {
			continue
		}
		key, _, isMap := strings.Cut(line, ":")
		if isMap && slices.Contains([]string{"apiVersion", "kind", "metadata", "spec"}, key) ||
			line[0] == '{' && strings.Contains(text, `"apiVersion"`) {
			return NodeConfig
		}
		break
	}
	return ""
}

// splitEntity reads headers and a body, which start at the given line.
func splitEntity(lines []string, line, depth int) ([]Part, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("line %d: MIME archives are nested more than %d deep", line, maxNesting)
	}
	headers, used, err := readHeaders(lines, line)
	if err != nil {
		return nil, err
	}
	part := Part{Line: line + used}
	var params map[string]string
	var encoding string
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		switch strings.ToLower(name) {
		case "content-type":
			if part.Type, params, err = mime.ParseMediaType(value); err != nil {
				return nil, fmt.Errorf("line %d: %q: %w; is the blank line after the headers missing?", line, header, err)
			}
		case "content-transfer-encoding":
			encoding = strings.ToLower(strings.TrimSpace(value))
		case "mime-version":
		default:
			part.Headers = append(part.Headers, header)
		}
	}
	if strings.HasPrefix(part.Type, "multipart/") {
		return splitArchive(lines[used:], params["boundary"], part.Line, depth)
	}
	if part.Body, err = decode(strings.Join(lines[used:], "\n"), encoding); err != nil {
		return nil, fmt.Errorf("line %d: decoding the %s body: %w", part.Line, encoding, err)
	}
	if !utf8.ValidString(part.Body) {
		return []Part{part}, nil
	}
	parts, err := splitText(part.Body, part.Line, depth+1)
	if len(parts) == 1 && part.Type != "" && part.Type != "text/plain" && !isGuessedByCloudInit(part.Type, parts[0].Type) {
		parts[0].Type = part.Type
	}
	if len(parts) == 1 {
		parts[0].Headers = append(part.Headers, parts[0].Headers...)
	}
	return parts, err
}

// isGuessedByCloudInit says whether a part labelled a script is really another cloud-init document.
func isGuessedByCloudInit(labelled, guessed string) bool {
	return labelled == ShellScript && strings.HasPrefix(guessed, "text/")
}

func readHeaders(lines []string, first int) (headers []string, used int, err error) {
	for i, line := range lines {
		name, _, hasColon := strings.Cut(line, ":")
		switch {
		case strings.TrimSpace(line) == "":
			return headers, i + 1, nil
		case len(headers) > 0 && (line[0] == ' ' || line[0] == '\t'):
			headers[len(headers)-1] += " " + strings.TrimSpace(line)
		case hasColon && isHeaderName(name):
			headers = append(headers, line)
		default:
			return nil, 0, fmt.Errorf("line %d: %q is no MIME header; put a blank line between the headers and the body", first+i, line)
		}
	}
	return headers, len(lines), nil
}

// isHeaderName tells a header from the first key of a YAML body: header names are capitalised or hyphenated.
func isHeaderName(name string) bool {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	return name != "" && strings.Trim(name, letters) == "" && (name[0] < 'a' || strings.Contains(name, "-"))
}

func splitArchive(lines []string, boundary string, first, depth int) ([]Part, error) {
	if boundary == "" {
		return nil, fmt.Errorf(`line %d: the multipart Content-Type above needs boundary="..."`, first-1)
	}
	var parts []Part
	open := -1
	for i, line := range lines {
		line = strings.TrimRight(line, " \t")
		closes := line == "--"+boundary+"--"
		if !closes && line != "--"+boundary {
			continue
		}
		if open >= 0 {
			inner, err := splitEntity(lines[open:i], first+open, depth+1)
			if err != nil {
				return nil, err
			}
			parts = append(parts, inner...)
		}
		open = i + 1
		if closes {
			return parts, checkEpilogue(lines[open:], boundary, first+open)
		}
	}
	if open < 0 {
		return nil, fmt.Errorf("line %d: the MIME archive has no line --%s to open a part", first, boundary)
	}
	// cloud-init reads an archive that is never closed to its end, so such archives are in use.
	last, err := splitEntity(lines[open:], first+open, depth+1)
	return append(parts, last...), err
}

func checkEpilogue(lines []string, boundary string, first int) error {
	for i, line := range lines {
		if line = strings.TrimSpace(line); line != "" && line != "--"+boundary+"--" {
			return fmt.Errorf("line %d: %q follows the closing --%s--, where it would be ignored; open each part with --%s and close the archive once", first+i, line, boundary, boundary)
		}
	}
	return nil
}

func decode(body, encoding string) (string, error) {
	switch encoding {
	case "", "7bit", "8bit", "binary":
		return body, nil
	case "base64":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		return string(data), err
	case "quoted-printable":
		data, err := io.ReadAll(quotedprintable.NewReader(strings.NewReader(body)))
		return string(data), err
	}
	return "", errors.New("unknown Content-Transfer-Encoding")
}

// Join writes parts as one MIME archive, with a boundary that none of them holds.
// Text of no known kind becomes a bash script.
func Join(parts []Part) string {
	entities := make([]string, len(parts))
	for i, part := range parts {
		entities[i] = part.entity()
	}
	all := strings.Join(entities, "\n")
	boundary := "//"
	for n := len(all); strings.Contains(all, "--"+boundary); n++ {
		boundary = fmt.Sprintf("purlin-%d", n)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"%s\"\n\n", boundary)
	for _, entity := range entities {
		fmt.Fprintf(&out, "--%s\n%s\n", boundary, entity)
	}
	fmt.Fprintf(&out, "--%s--\n", boundary)
	return out.String()
}

func (p Part) entity() string {
	isText := utf8.ValidString(p.Body)
	switch {
	case p.Type == "" && !isText:
		p.Type = "application/octet-stream"
	case p.Type == "":
		p.Type = ShellScript
	}
	if isText && p.Type == ShellScript && !strings.HasPrefix(p.Body, "#!") {
		p.Body = "#!/bin/bash\n" + p.Body
	}
	headers := append([]string{"Content-Type: " + p.Type}, p.Headers...)
	switch {
	case !isText:
		headers = append(headers, "Content-Transfer-Encoding: base64")
		p.Body = base64.StdEncoding.EncodeToString([]byte(p.Body))
	case strings.ContainsFunc(p.Body, func(r rune) bool { return r >= utf8.RuneSelf || r == '\r' }):
		// cloud-init garbles other characters unless they are encoded.
		headers[0] += `; charset="utf-8"`
		headers = append(headers, "Content-Transfer-Encoding: quoted-printable")
		p.Body = quotePrintable(p.Body)
	case strings.HasPrefix(p.Type, "text/"):
		headers[0] += `; charset="us-ascii"`
	}
	return strings.Join(headers, "\n") + "\n\n" + p.Body
}

func quotePrintable(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		var out strings.Builder
		w := quotedprintable.NewWriter(&out)
		w.Binary = true
		_, _ = io.WriteString(w, line) // A Builder cannot fail.
		_ = w.Close()
		lines[i] = strings.ReplaceAll(out.String(), "\r\n", "\n")
	}
	return strings.Join(lines, "\n")
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
