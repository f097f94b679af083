package shop;

import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import redislock.LockLostException;
import redislock.LockUnavailableException;
import redislock.spring.LockBusyException;

@RestController
class OrderController {
    private final Checkout checkout;

    OrderController(Checkout checkout) {
        this.checkout = checkout;
    }

    @PostMapping("/orders/{item}")
    String buy(@PathVariable String item, @RequestParam long buyer) {
        return checkout.buy(item, buyer).name();
    }

    @PostMapping("/control/orders/{item}")
    String buyUnlockingBeforeCommit(@PathVariable String item, @RequestParam long buyer) {
        return checkout.buyUnlockingBeforeCommit(item, buyer).name();
    }

    @ExceptionHandler({LockBusyException.class, LockLostException.class, LockUnavailableException.class})
    @ResponseStatus(HttpStatus.SERVICE_UNAVAILABLE)
    String tryAgain() {
        return "TRY_AGAIN";
    }
}
