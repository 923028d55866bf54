// Command tools prints the path of each pinned program named, building those that the cache lacks.
package main

import (
	"context"
	"fmt"
	"os"

	"purlin.dev/purlin/test/internal/tools"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := tools.Path(context.Background(), name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
