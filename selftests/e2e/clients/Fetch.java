// SPDX-License-Identifier: Apache-2.0
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Prints the status of a GET and of a POST to the URL. */
class Fetch {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        for (var method : new String[] {"GET", "POST"}) {
            var request = HttpRequest.newBuilder(URI.create(args[0]))
                .method(method, HttpRequest.BodyPublishers.noBody()).build();
            System.out.println(
                client.send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
        }
    }
}
