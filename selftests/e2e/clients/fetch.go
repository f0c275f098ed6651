// SPDX-License-Identifier: Apache-2.0
// Prints the status of a GET and of a POST to the URL.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
)

func printStatus(response *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(response.StatusCode)
}

func main() {
	printStatus(http.Get(os.Args[1]))
	printStatus(http.PostForm(os.Args[1], nil))
}
