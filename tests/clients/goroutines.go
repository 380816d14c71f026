// Makes streamed chat calls from many goroutines whose stacks keep moving, and checks each echoed prompt.
package main

import (
	"bufio"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
)

var (
	goroutines = flag.Int("goroutines", 1, "how many make calls at once")
	direct     = flag.Bool("direct", false, "HTTP/1.1 on a tls.Conn for each call, not net/http's HTTP/2")
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func send(request *http.Request) *http.Response {
	if !*direct {
		return must(http.DefaultClient.Do(request))
	}
	// The first write shakes hands, and the connection is left to the collector.
	conn := tls.Client(must(net.Dial("tcp", request.URL.Host)), &tls.Config{ServerName: request.URL.Hostname()})
	must(0, request.Write(conn))
	return must(http.ReadResponse(bufio.NewReader(conn), request))
}

func call(prompt string) {
	body := `{"model":"gpt-4o","stream":true,"stream_options":{"include_usage":true},` +
		`"messages":[{"role":"user","content":"` + prompt + `"}]}`
	request := must(http.NewRequest("POST", os.Getenv("MOCK_URL")+"/v1/chat/completions", strings.NewReader(body)))
	request.Header.Set("content-type", "application/json")
	response := send(request)
	defer response.Body.Close()
	if !strings.Contains(string(must(io.ReadAll(response.Body))), prompt) {
		log.Fatalf("%s got another answer", prompt)
	}
}

// Each goroutine calls at another depth, so that some stacks run out in each function of crypto/tls.
func descend(depth int, prompt string) byte {
	var frame [40]byte
	if depth == 0 {
		call(prompt)
		return 0
	}
	frame[depth%len(frame)] = descend(depth-1, prompt)
	return frame[0]
}

func main() {
	flag.Parse()
	var group sync.WaitGroup
	for i := 0; i < *goroutines; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			descend(i, fmt.Sprintf("first-%d.", i))
			if i%50 == 0 {
				runtime.GC() // shrinks the stacks
			}
			descend(3*i, fmt.Sprintf("second-%d.", i))
		}(i)
	}
	group.Wait()
}
