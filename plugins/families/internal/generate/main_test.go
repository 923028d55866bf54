package main

import (
	"compress/gzip"
	"os"
	"testing"
)

func TestCommittedModuleIsFresh(t *testing.T) {
	want, err := sourceDigest("../..")
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Open("../../" + output)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	packed, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	if packed.Comment != want {
		t.Errorf("%s was built from %s, and the tree has %s: run go generate ./plugins/families", output, packed.Comment, want)
	}
}
