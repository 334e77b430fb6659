// Command counter finds the rows in JSON text, and reports as spec/bench/measure.lua describes.
// It scans for "id" and "note" instead of parsing, so that it is never the bottleneck.
//
//	counter COUNT read FILE            lines of a file or a pipe
//	counter COUNT receive ADDRESS      bodies of the requests that it is sent
//	counter COUNT page URL TOKEN SITE  pages of a feed's events
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
)

var wanted, count, checksum int

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// after returns what follows the first key, or nil.
func after(text []byte, key string) []byte {
	_, rest, _ := bytes.Cut(text, []byte(key))
	return rest
}

func tally(text []byte) {
	for rest := after(text, `note":"`); rest != nil; rest = after(rest, `note":"`) {
		checksum += bytes.IndexByte(rest, '"')
	}
	for rest := after(text, `"id":`); rest != nil; rest = after(rest, `"id":`) {
		id := 0
		for index := 0; rest[index] >= '0' && rest[index] <= '9'; index++ {
			id = id*10 + int(rest[index]-'0')
		}
		if id > 0 {
			count++
			checksum += id
		}
	}
}

// scan leaves out each change's list of columns, since those have ids too.
func scan(text []byte) {
	for text != nil {
		rows, rest, _ := bytes.Cut(text, []byte(`"columns":[`))
		tally(rows)
		text = after(rest, "}]")
	}
	if count >= wanted {
		fmt.Println("done", count, checksum)
	}
}

func read(path string) {
	lines := bufio.NewScanner(must(os.Open(path)))
	lines.Buffer(make([]byte, 1<<20), 1<<30)
	for count < wanted && lines.Scan() {
		scan(lines.Bytes())
	}
}

func receive(address string) {
	var lock sync.Mutex
	var body bytes.Buffer
	listener := must(net.Listen("tcp", address))
	fmt.Println("listening")
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		lock.Lock()
		defer lock.Unlock()
		body.Reset()
		must(body.ReadFrom(request.Body))
		scan(body.Bytes())
	})))
}

func page(address, token, site string) {
	var body bytes.Buffer
	for cursor := ""; count < wanted; {
		request := must(http.NewRequest("GET", address+cursor, nil))
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("X-Lumi-Site", site)
		response := must(http.DefaultClient.Do(request))
		body.Reset()
		must(body.ReadFrom(response.Body))
		if response.StatusCode != http.StatusOK {
			log.Fatal(body.String())
		}
		scan(body.Bytes())
		next := after(body.Bytes(), `nextCursor":"`)
		cursor = "&cursor=" + url.QueryEscape(string(next[:bytes.IndexByte(next, '"')]))
	}
}

func main() {
	wanted = must(strconv.Atoi(os.Args[1]))
	switch os.Args[2] {
	case "read":
		read(os.Args[3])
	case "receive":
		receive(os.Args[3])
	case "page":
		page(os.Args[3], os.Args[4], os.Args[5])
	}
}
