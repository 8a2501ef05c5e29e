// Like Mercury's browser daemon, this resolves a name with Go's own resolver before it connects.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	fmt.Println(must(net.LookupHost(must(url.Parse(os.Args[1])).Hostname())))
	fmt.Println(string(must(io.ReadAll(must(http.Get(os.Args[1])).Body))))
}
